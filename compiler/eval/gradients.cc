// The graph is walked here, and LibTorch's autograd differentiates one node at a time. So a
// gradient is known for each use of a value, and is freed as soon as it has been passed on.
#include "compiler/eval/gradients.h"

#include <ATen/core/grad_mode.h>
#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/STLExtras.h>
#include <torch/csrc/autograd/autograd.h>

#include "compiler/eval/aten_form.h"
#include "compiler/eval/evaluator.h"
#include "compiler/eval/torch_bridge.h"
#include "runtime/base/arithmetic.h"

namespace qatc::eval {
namespace {

using ir::Node;
using ir::Op;

/// One node's run.
struct Record {
  std::vector<Tensor> operands;
  std::vector<std::pair<size_t, at::Tensor>> variables;  // The operands that are differentiated.
  Tensor value;
  at::Tensor unclamped, result;
  at::Tensor gradient;  // The sum of what its users have passed back.
};

bool varies(const Node& node) { return node.type().is_float() && !node.is(Op::Constant); }

void record(const Node& node, Record& run) {
  std::vector<c10::IValue> arguments;
  for (const auto [index, operand] : llvm::enumerate(run.operands)) {
    arguments.push_back(to_argument(operand));
    if (!node.operand(index) || !varies(*node.operand(index))) continue;
    run.variables.emplace_back(index, arguments.back().toTensor().requires_grad_());
  }
  ir::NodeSpec bare = node.spec().without_activation();
  run.result = run.unclamped =
      (node.is(Op::FakeQuant) ? arguments[0] : invoke(aten_form(bare), arguments)).toTensor();
  // Its result has a gradient even if none goes on from there, as from an embedding.
  if (!run.result.requires_grad())
    run.result = run.unclamped = run.result.detach().to(at::kFloat).requires_grad_();
  if (node.activation() != Activation::None) {
    const auto [low, high] = interval_of(node.activation());
    run.result = run.unclamped.clamp(low, high);
  }
  run.value = from_torch(run.result).cast(DType::F32);
}

class Tape {
 public:
  /// Returns the outputs.
  std::vector<Tensor> forwards(const ir::Graph& graph, std::span<const Tensor> inputs) {
    auto input = inputs.begin();
    for (const Node& node : graph) {
      Record run;
      for (const Node* operand : node.operands())
        run.operands.push_back(operand ? runs_.at(operand).value : Tensor());
      if (node.is(Op::Output)) return run.operands;
      if (node.is(Op::Input)) {
        run.value = *input++;
      } else if (varies(node)) {
        at_place(node.describe(), [&] { guarded([&] { record(node, run); }); });
      } else {
        run.value = evaluate(node, run.operands);
      }
      runs_[&node] = std::move(run);
    }
    return {};
  }

  void add_gradient(const Node& node, const at::Tensor& gradient) {
    at::Tensor& sum = runs_[&node].gradient;
    sum = sum.defined() ? sum.add(gradient) : gradient;
  }

  /// Passes a node's gradient on to its operands, and forgets the node.
  std::optional<Derivatives> backwards(const Node& node) {
    const Record run = std::exchange(runs_[&node], {});
    if (!run.gradient.defined() || !run.result.defined()) return std::nullopt;
    std::vector<at::Tensor> wanted;
    llvm::append_range(wanted, llvm::make_second_range(run.variables));
    wanted.push_back(run.unclamped);
    const std::vector<at::Tensor> gradients =
        torch::autograd::grad({run.result}, wanted, {run.gradient}, /*retain_graph=*/false,
                              /*create_graph=*/false, /*allow_unused=*/true);
    Derivatives found{run.operands, std::vector<Tensor>(run.operands.size()),
                      from_torch(gradients.back())};
    for (const auto& [variable, gradient] : llvm::zip(run.variables, gradients)) {
      if (!gradient.defined()) continue;
      // The slope of a square root at 0, say, must not spoil all that comes before it.
      const at::Tensor finite = node.def().rule == ir::QuantRule::None || node.is(Op::Pointwise)
                                    ? gradient.nan_to_num(0, 0, 0)
                                    : gradient;
      found.by_operand[variable.first] = from_torch(finite);
      add_gradient(*node.operand(variable.first), finite);
    }
    return found;
  }

 private:
  llvm::DenseMap<const Node*, Record> runs_;
};

}  // namespace

void differentiate(const ir::Graph& graph, std::span<const Tensor> inputs, const Seeds& seeds,
                   const std::function<void(const ir::Node&, const Derivatives&)>& visit) {
  QATC_ASSERT(inputs.size() == graph.inputs().size());
  const at::AutoGradMode with_gradients(true);
  Tape tape;
  const std::vector<Tensor> starts = seeds(tape.forwards(graph, inputs));
  for (const auto& [output, seed] : llvm::zip_equal(graph.output().operands(), starts)) {
    if (varies(*output)) tape.add_gradient(*output, to_torch(seed));
  }
  for (const Node& node : llvm::reverse(graph)) {
    const std::optional<Derivatives> found =
        at_place(node.describe(), [&] { return guarded([&] { return tape.backwards(node); }); });
    if (found) visit(node, *found);
  }
}

}  // namespace qatc::eval
