// Interprets IR of any stage, in eval mode. Float ops run on LibTorch; quantized ones follow the
// formulas of runtime/base/arithmetic.h, and share no loop with the runtime's kernels.
#pragma once

#include <llvm/ADT/DenseMap.h>

#include <functional>

#include "compiler/ir/graph.h"

namespace qatc::eval {

/// The value of one node. An operand that is left out may be any tensor.
Tensor evaluate(const ir::Node& node, std::span<const Tensor> operands);

using Visitor = std::function<void(const ir::Node&, const Tensor&)>;

/// The outputs of a graph. `visit` sees every value on the way.
std::vector<Tensor> evaluate(const ir::Graph& graph, std::span<const Tensor> inputs,
                             const Visitor& visit = {});

/// Whether `fake_quant`, and the layers that round tokens, do round.
enum class Markers : uint8_t { On, Off };

/// One run through a graph, which can pause. Meanwhile the node that it waits at, and those after
/// it, may be given other constants.
class Interpreter {
 public:
  Interpreter(const ir::Graph& graph, std::span<const Tensor> inputs,
              Markers markers = Markers::On);

  /// Runs what is left before `stop`, and returns the operands of that.
  std::vector<Tensor> run_to(const ir::Node& stop, const Visitor& visit = {});

  /// Null, unless the node has run and is still needed.
  const Tensor* value_of(const ir::Node& node) const;

  /// Of the values that are still needed.
  int64_t bytes() const;

 private:
  struct Live {
    Tensor value;
    size_t uses;
  };

  std::vector<Tensor> operands_of(const ir::Node& node) const;
  Tensor compute(const ir::Node& node);

  const ir::Node* next_;
  Markers markers_;
  llvm::DenseMap<const ir::Node*, Live> live_;
};

}  // namespace qatc::eval
