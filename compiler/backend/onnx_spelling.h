#pragma once

#include <llvm/ADT/Sequence.h>

#include "compiler/backend/onnx_writer.h"
#include "compiler/ir/graph.h"

namespace qatc::backend {

/// The shorthands in which one node's ONNX form is written. Extents are those of its first operand.
class OnnxSpelling {
 public:
  using Value = OnnxWriter::Value;
  using Values = OnnxWriter::Values;

  OnnxSpelling(const ir::Node& node, const Values& operands, OnnxWriter& out)
      : node_(node), in_(operands), out_(out) {}

 protected:
  Value op(const std::string& type, const Values& inputs, const Attributes& attributes = {}) const {
    return out_.op(type, inputs, attributes);
  }
  Value number(int64_t value) const { return out_.constant(Tensor::of<int64_t>({}, {value})); }
  Value times(const Value& x, double factor) const { return op("Mul", {x, out_.real(factor)}); }
  Value plus(const Value& x, double term) const { return op("Add", {x, out_.real(term)}); }
  Value joined(const Values& parts) const {
    return parts.empty() ? out_.integers({}) : op("Concat", parts, {{"axis", int64_t{0}}});
  }
  Value column(const Value& x) const { return op("Reshape", {x, out_.integers({-1, 1})}); }
  Value extent(int64_t at) const { return extents(at, at + 1); }
  Value count_to(const Value& size, int64_t step = 1) const {
    return op("Range", {number(0), op("Squeeze", {size}), number(step)});
  }
  Value axes(int64_t first, int64_t end) const {
    return out_.integers({llvm::seq(first, end).begin(), llvm::seq(first, end).end()});
  }

  Value extents(int64_t first, int64_t end) const {
    return first == end ? out_.integers({})
                        : op("Shape", {in_[0]}, {{"start", first}, {"end", end}});
  }

  const ir::Node& node_;
  const Values& in_;
  OnnxWriter& out_;
};

}  // namespace qatc::backend
