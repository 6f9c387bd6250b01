#include "compiler/backend/onnx_forms.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/Sequence.h>

#include <cmath>

namespace qatc::backend {
namespace {

using ir::Op;
using Value = OnnxWriter::Value;
using Values = OnnxWriter::Values;
using Names = std::map<std::string_view, std::string>;

class Form {
 public:
  Form(const ir::Node& node, const Values& operands, OnnxWriter& out)
      : node_(node), in_(operands), out_(out) {}

  std::optional<Value> write() const {
    switch (node_.op()) {
      case Op::SizeOf:
        return extent(integer("axis"));
      case Op::SizeConstant:
        return out_.integers({integer("value")});
      case Op::SizeArithmetic:
        return size_arithmetic();
      case Op::Quantize:
      case Op::Dequantize:
      case Op::SizeCheck:
        return in_[0];
      case Op::Conv2d:
        return op("Conv", in_,
                  {{"strides", pair("stride", 1)},
                   {"pads", pads()},
                   {"dilations", pair("dilation", 1)},
                   {"group", integer("groups", 1)}});
      case Op::MatMul:
        return op("MatMul", in_);
      case Op::Affine:
        return op("Add", {op("Mul", {in_[0], by_channel(1)}), by_channel(2)});
      case Op::Relu:
        return op("Relu", in_);
      case Op::Relu6:
        return op("Clip", {in_[0], out_.real(0), out_.real(6)});
      case Op::Pointwise:
        return pointwise();
      case Op::Add:
        return op("Add", {in_[0],
                          node_.attributes().has("alpha") ? times(in_[1], real("alpha")) : in_[1]});
      case Op::Mul:
        return op("Mul", in_);
      case Op::Binary:
        return op(Names{{"add", "Add"},
                        {"div", "Div"},
                        {"max", "Max"},
                        {"min", "Min"},
                        {"mul", "Mul"},
                        {"pow", "Pow"},
                        {"prelu", "PRelu"}}
                      .at(function()),
                  in_);
      case Op::Compare:
        return compare();
      case Op::Where:
        return op("Where", in_);
      case Op::Cast:
        return out_.cast(in_[0], node_.type().dtype);
      case Op::Reduce:
        return reduce();
      case Op::Cumsum:
        return op("CumSum", {in_[0], number(integer("axis"))});
      case Op::Softmax:
        return softmax();
      case Op::LayerNorm:
        return layer_norm();
      case Op::Cat:
        return op("Concat", in_, axis());
      case Op::MaxPool2d:
      case Op::AvgPool2d:
        return pool();
      case Op::AdaptiveAvgPool2d:
        return is_global() ? op("GlobalAveragePool", in_) : adaptive_average();
      case Op::AdaptiveMaxPool2d:
        return is_global() ? std::optional(op("GlobalMaxPool", in_)) : std::nullopt;
      case Op::UpsampleNearest2d:
      case Op::UpsampleBilinear2d:
      case Op::UpsampleFiltered2d:
        return resize();
      case Op::Flatten:
        return op("Reshape", {in_[0], joined({extents(0, integer("first")), out_.integers({-1}),
                                              extents(integer("last") + 1, rank())})});
      case Op::Reshape:
        return op("Reshape", {in_[0], sizes()});
      case Op::Expand:
        return op("Expand", {in_[0], sizes()});
      case Op::Permute:
        return op("Transpose", in_, {{"perm", node_.get<Ints>("order")}});
      case Op::Slice:
        return slice(in_[1], in_[2], integer("step", 1));
      case Op::Pad:
        return pad();
      case Op::Roll:
        return op("Gather",
                  {in_[0], op("Mod", {op("Sub", {count_to(extent(integer("axis"))), in_[1]}),
                                      extent(integer("axis"))})},
                  axis());
      case Op::Flip:
        return slice(out_.integers({-1}), out_.integers({-INT64_MAX}), -1);
      case Op::Unfold:
        return unfold();
      case Op::Index:
        return index();
      case Op::Put:
        return op("Reshape", {op("ScatterElements", {flat(in_[0]), flat(in_[1]), flat(in_[2])}),
                              extents(0, rank())});
      case Op::Arange:
        return op("Range",
                  {op("Squeeze", {in_[0]}), op("Squeeze", {in_[1]}), op("Squeeze", {in_[2]})});
      default:
        return std::nullopt;
    }
  }

 private:
  Value op(const std::string& type, const Values& inputs, const Attributes& attributes = {}) const {
    return out_.op(type, inputs, attributes);
  }
  int64_t integer(std::string_view name, int64_t fallback = 0) const {
    return node_.attributes().get_or(name, fallback);
  }
  double real(std::string_view name) const { return node_.attributes().get_or(name, 0.0); }
  Ints pair(std::string_view name, int64_t fallback) const {
    return node_.attributes().get_or(name, Ints(2, fallback));
  }
  const std::string& function() const { return node_.get<std::string>("function"); }
  Attributes axis() const { return {{"axis", integer("axis")}}; }
  int64_t rank() const { return node_.input().type().rank(); }
  bool is_global() const { return pair("size", 0) == Ints{1, 1}; }

  Ints pads() const {
    const Ints padding = pair("padding", 0);
    return {padding[0], padding[1], padding[0], padding[1]};
  }

  Value number(int64_t value) const { return out_.constant(Tensor::of<int64_t>({}, {value})); }
  Value times(const Value& x, double factor) const { return op("Mul", {x, out_.real(factor)}); }
  Value plus(const Value& x, double term) const { return op("Add", {x, out_.real(term)}); }
  Value joined(const Values& parts) const {
    return parts.empty() ? out_.integers({}) : op("Concat", parts, {{"axis", int64_t{0}}});
  }
  Value sizes() const { return joined({in_.begin() + 1, in_.end()}); }
  Value flat(const Value& x) const { return op("Reshape", {x, out_.integers({-1})}); }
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

  Value by_channel(size_t operand) const {
    Ints shape(rank() - 1, 1);
    shape[0] = -1;
    return op("Reshape", {in_[operand], out_.integers(shape)});
  }

  Value slice(const Value& start, const Value& end, int64_t step) const {
    return op("Slice",
              {in_[0], start, end, out_.integers({integer("axis")}), out_.integers({step})});
  }

  Value compare() const {
    const Names names = {{"eq", "Equal"},       {"ne", "Equal"},   {"lt", "Less"},
                         {"le", "LessOrEqual"}, {"gt", "Greater"}, {"ge", "GreaterOrEqual"}};
    const Value result = op(names.at(function()), in_);
    return function() == "ne" ? op("Not", {result}) : result;
  }

  Value size_arithmetic() const {
    const Names names = {{"add", "Add"}, {"sub", "Sub"}, {"mul", "Mul"},
                         {"mod", "Mod"}, {"max", "Max"}, {"min", "Min"}};
    if (function() == "floordiv") return op("Div", {op("Sub", {in_[0], op("Mod", in_)}), in_[1]});
    return names.contains(function()) ? op(names.at(function()), in_)
                                      : out_.cast(compare(), DType::I64);
  }

  Value pointwise() const {
    const Names plain = {{"abs", "Abs"},
                         {"ceil", "Ceil"},
                         {"cos", "Cos"},
                         {"erf", "Erf"},
                         {"exp", "Exp"},
                         {"floor", "Floor"},
                         {"hardswish", "HardSwish"},
                         {"log", "Log"},
                         {"mish", "Mish"},
                         {"reciprocal", "Reciprocal"},
                         {"round", "Round"},
                         {"sigmoid", "Sigmoid"},
                         {"sign", "Sign"},
                         {"sin", "Sin"},
                         {"sqrt", "Sqrt"},
                         {"tanh", "Tanh"}};
    const std::string& name = function();
    const Value& x = in_[0];
    const double a = real("a");
    const double b = real("b");
    const auto gated = [&](const Value& gate) { return times(op("Mul", {x, plus(gate, 1)}), 0.5); };
    if (plain.contains(name)) return op(plain.at(name), in_);
    if (name == "clamp") return op("Clip", {x, out_.real(a), out_.real(b)});
    if (name == "divide") return op("Div", {x, out_.real(a)});
    if (name == "elu") return op("Selu", in_, {{"alpha", a / b}, {"gamma", b}});
    if (name == "gelu") return gated(op("Erf", {op("Div", {x, out_.real(std::sqrt(2.0))})}));
    if (name == "gelu_tanh")
      return gated(
          op("Tanh", {op("Mul", {x, plus(times(op("Mul", {x, x}), 0.0356774081), 0.797884561)})}));
    if (name == "hardsigmoid") return op("HardSigmoid", in_, {{"alpha", 1.0 / 6}, {"beta", 0.5}});
    if (name == "leaky_relu") return op("LeakyRelu", in_, {{"alpha", a}});
    if (name == "line") return b == 0 ? times(x, a) : plus(a == 1 ? x : times(x, a), b);
    if (name == "power") return op("Pow", {x, out_.real(a)});
    if (name == "rsqrt") return op("Reciprocal", {op("Sqrt", in_)});
    if (name == "silu") return op("Mul", {x, op("Sigmoid", in_)});
    if (name == "square") return op("Mul", {x, x});
    if (name == "trunc") return op("Mul", {op("Sign", in_), op("Floor", {op("Abs", in_)})});
    QATC_ASSERT(name == "softplus");
    return op("Where", {op("Greater", {times(x, a), out_.real(b)}), x,
                        times(op("Softplus", {times(x, a)}), 1 / a)});
  }

  Value reduce() const {
    const Names names = {
        {"sum", "ReduceSum"}, {"mean", "ReduceMean"}, {"max", "ReduceMax"}, {"min", "ReduceMin"}};
    if (names.contains(function()))
      return op(names.at(function()), {in_[0], axes(integer("first"), integer("last") + 1)});
    return op(function() == "argmax" ? "ArgMax" : "ArgMin", in_, {{"axis", integer("first")}});
  }

  Value softmax() const {
    const Value result = op(integer("log") ? "LogSoftmax" : "Softmax", in_, axis());
    return integer("safe") ? op("Where", {op("IsNaN", {result}), out_.real(0), result}) : result;
  }

  Value layer_norm() const {
    if (in_.size() > 1)
      return op("LayerNormalization", in_, {{"axis", integer("axis")}, {"epsilon", real("eps")}});
    const auto mean = [&](const Value& x) {
      return op("ReduceMean", {x, axes(integer("axis"), rank())});
    };
    const Value centred = op("Sub", {in_[0], mean(in_[0])});
    return op("Div",
              {centred, op("Sqrt", {plus(mean(op("Mul", {centred, centred})), real("eps"))})});
  }

  Value pool() const {
    Attributes window = {{"kernel_shape", pair("kernel", 1)},
                         {"strides", pair("stride", 1)},
                         {"pads", pads()},
                         {"ceil_mode", integer("ceil_mode")}};
    if (node_.is(Op::MaxPool2d)) window.set("dilations", pair("dilation", 1));
    if (node_.is(Op::AvgPool2d)) window.set("count_include_pad", integer("count_padding"));
    return op(node_.is(Op::MaxPool2d) ? "MaxPool" : "AveragePool", in_, window);
  }

  /// ONNX has none, but along each axis it is a product with a matrix that follows from the sizes.
  Value adaptive_average() const {
    Value x = in_[0];
    for (const int64_t at : {2, 3}) {
      const int64_t size = pair("size", 0)[at - 2];
      if (size == 0) continue;
      // Position j is in window i if j * size < (i + 1) * extent, and (j + 1) * size > i * extent.
      const Value to = out_.integers({size});
      const Value gap = op("Sub", {op("Mul", {count_to(extent(at)), to}),
                                   op("Mul", {column(count_to(to)), extent(at)})});
      const Value inside =
          out_.cast(op("And", {op("Less", {gap, extent(at)}), op("Greater", {gap, number(-size)})}),
                    DType::F32);
      const Value shares = op("Div", {inside, op("ReduceSum", {inside, axes(1, 2)})});
      x = at == 2 ? op("MatMul", {shares, x}) : op("MatMul", {x, op("Transpose", {shares})});
    }
    return x;
  }

  Value resize() const {
    const bool is_nearest = node_.is(Op::UpsampleNearest2d);
    const bool floors = is_nearest && !integer("exact");
    Attributes how = {
        {"mode", is_nearest ? "nearest" : (integer("cubic") ? "cubic" : "linear")},
        {"coordinate_transformation_mode",
         floors ? "asymmetric" : (integer("align_corners") ? "align_corners" : "half_pixel")},
        {"nearest_mode", floors ? "floor" : "round_prefer_ceil"}};
    if (integer("antialias")) {
      how.set("antialias", int64_t{1});
      how.set("exclude_outside", int64_t{1});
      how.set("cubic_coeff_a", -0.5);
    }
    if (in_.size() > 1)
      return op("Resize", {in_[0], "", "", joined({extents(0, 2), in_[1], in_[2]})}, how);
    const Tensor scales = Tensor::of<double>({4}, {1, 1, real("scale_h"), real("scale_w")});
    return op("Resize", {in_[0], "", out_.constant(scales.cast(DType::F32))}, how);
  }

  Value pad() const {
    const int64_t at = integer("axis");
    const auto zeros = [&](int64_t count) { return out_.integers(Ints(count)); };
    const Value amounts =
        joined({zeros(at), in_[1], zeros(rank() - 1), in_[2], zeros(rank() - 1 - at)});
    const Tensor fill = Tensor::of<double>({}, {real("value")})
                            .cast(node_.type().quantization ? DType::F32 : node_.type().dtype);
    const Names modes = {{"constant", "constant"},
                         {"reflect", "reflect"},
                         {"replicate", "edge"},
                         {"circular", "wrap"}};
    return op("Pad", {in_[0], amounts, out_.constant(fill)},
              {{"mode", modes.at(node_.get<std::string>("mode"))}});
  }

  Value unfold() const {
    const int64_t at = integer("axis");
    const Value starts =
        count_to(op("Sub", {extent(at), out_.integers({integer("size") - 1})}), integer("step"));
    const Value windows =
        op("Gather", {in_[0], op("Add", {column(starts), axes(0, integer("size"))})}, axis());
    Ints order;
    llvm::append_range(order, llvm::seq(rank() + 1));
    std::rotate(order.begin() + at + 1, order.begin() + at + 2, order.end());
    return op("Transpose", {windows}, {{"perm", order}});
  }

  /// Several indices are one into the axes that they are for, flattened.
  Value index() const {
    const int64_t first = integer("axis");
    const int64_t end = first + std::ssize(in_) - 1;
    if (in_.size() == 2) return op("Gather", in_, axis());
    Value position = number(0);
    for (int64_t at = first; at < end; ++at) {
      const Value length = op("Squeeze", {extent(at)});
      position =
          op("Add", {op("Mul", {position, length}), op("Mod", {in_[1 + at - first], length})});
    }
    const Value merged =
        op("Reshape",
           {in_[0], joined({extents(0, first), out_.integers({-1}), extents(end, rank())})});
    return op("Gather", {merged, position}, axis());
  }

  const ir::Node& node_;
  const Values& in_;
  OnnxWriter& out_;
};

}  // namespace

std::optional<Value> onnx_form(const ir::Node& node, const Values& operands, OnnxWriter& out) {
  return Form(node, operands, out).write();
}

}  // namespace qatc::backend
