#pragma once

#include <functional>

#include "compiler/ir/graph.h"

namespace qatc::rewrite {

/// The shape of a piece of graph, read from its last node backwards:
///
///   Node* sum;
///   if (!op(Op::Quantize).of(op(Op::Add).of_all(op(Op::Dequantize)).as(sum)).matches(node)) ...
class Matcher {
 public:
  using Test = std::function<bool(ir::Node&)>;

  explicit Matcher(Test test) : test_(std::move(test)) {}

  bool matches(ir::Node& node) const { return test_(node); }

  Matcher where(Test more) const;

  /// The first operand matches `input`.
  Matcher of(Matcher input) const;

  /// The node has activation operands, and each matches `input`.
  Matcher of_all(Matcher input) const;

  /// Stores the node. `slot` means something only if the whole pattern matches.
  Matcher as(ir::Node*& slot) const;

 private:
  Test test_;
};

Matcher any();

/// A node of this op, in its float form.
Matcher op(ir::Op op);

/// A node in its float form whose row in the op table passes `test`.
Matcher op_where(bool (*test)(const ir::OpDef&));

}  // namespace qatc::rewrite
