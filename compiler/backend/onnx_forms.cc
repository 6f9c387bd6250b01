#include "compiler/backend/onnx_forms.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/Sequence.h>

#include <cmath>

namespace qatc::backend {
namespace {

using ir::Op;
using Value = OnnxWriter::Value;
using Values = OnnxWriter::Values;

/// ONNX's name for each of some choices.
template <class Enum>
using Names = std::map<Enum, std::string>;

Ints ints(Pair pair) { return {pair[0], pair[1]}; }
Ints pads(Pair padding) { return {padding[0], padding[1], padding[0], padding[1]}; }

class Form {
 public:
  Form(const ir::Node& node, const Values& operands, OnnxWriter& out)
      : node_(node), in_(operands), out_(out) {}

  std::optional<Value> write() const {
    switch (node_.op()) {
      case Op::SizeOf:
        return extent(axis());
      case Op::SizeConstant:
        return out_.integers({node_.get(&attrs::Size::value)});
      case Op::SizeArithmetic:
        return size_arithmetic();
      case Op::Quantize:
      case Op::Dequantize:
      case Op::SizeCheck:
        return in_[0];
      case Op::Conv2d: {
        const auto conv = node_.as<attrs::Conv>();
        return op("Conv", in_,
                  {{"strides", ints(conv.stride)},
                   {"pads", pads(conv.padding)},
                   {"dilations", ints(conv.dilation)},
                   {"group", conv.groups}});
      }
      case Op::MatMul:
        return op("MatMul", in_);
      case Op::Attention:
        return attention();
      case Op::Affine:
        return op("Add", {op("Mul", {in_[0], by_channel(1)}), by_channel(2)});
      case Op::Relu:
        return op("Relu", in_);
      case Op::Relu6:
        return op("Clip", {in_[0], out_.real(0), out_.real(6)});
      case Op::Pointwise:
        return pointwise();
      case Op::Add: {
        const double alpha = node_.get(&attrs::Add::alpha);
        return op("Add", {in_[0], alpha == 1 ? in_[1] : times(in_[1], alpha)});
      }
      case Op::Mul:
        return op("Mul", in_);
      case Op::Binary:
        return binary();
      case Op::Compare:
        return compare(node_.get(&attrs::Compare::function));
      case Op::Where:
        return op("Where", in_);
      case Op::Cast:
        return out_.cast(in_[0], node_.type().dtype);
      case Op::Reduce:
        return reduce();
      case Op::Cumsum:
        return op("CumSum", {in_[0], number(axis())});
      case Op::Softmax:
        return softmax();
      case Op::LayerNorm:
        return layer_norm();
      case Op::Cat:
        return op("Concat", in_, along_axis());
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
      case Op::GridSample:
        return grid_sample();
      case Op::Flatten:
        return op(
            "Reshape",
            {in_[0], joined({extents(0, node_.get(&attrs::Flatten::first)), out_.integers({-1}),
                             extents(node_.get(&attrs::Flatten::last) + 1, rank())})});
      case Op::Reshape:
        return op("Reshape", {in_[0], sizes()});
      case Op::Expand:
        return op("Expand", {in_[0], sizes()});
      case Op::Permute:
        return op("Transpose", in_, {{"perm", node_.get(&attrs::Permute::order)}});
      case Op::Slice:
        return slice(in_[1], in_[2], node_.get(&attrs::Slice::step));
      case Op::Pad:
        return pad();
      case Op::Roll:
        return op(
            "Gather",
            {in_[0], op("Mod", {op("Sub", {count_to(extent(axis())), in_[1]}), extent(axis())})},
            along_axis());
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
  int64_t axis() const { return node_.get(&attrs::Axis::axis); }
  Attributes along_axis() const { return {{"axis", axis()}}; }
  int64_t rank() const { return node_.input().type().rank(); }
  bool is_global() const { return node_.get(&attrs::AdaptivePool::size) == Pair{1, 1}; }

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
    return op("Slice", {in_[0], start, end, out_.integers({axis()}), out_.integers({step})});
  }

  Value binary() const {
    using enum ops::Binary;
    const Names<ops::Binary> names = {{Add, "Add"}, {Div, "Div"}, {Max, "Max"},    {Min, "Min"},
                                      {Mul, "Mul"}, {Pow, "Pow"}, {Prelu, "PRelu"}};
    return op(names.at(node_.get(&attrs::Binary::function)), in_);
  }

  Value compare(ops::Comparison function) const {
    using enum ops::Comparison;
    const Names<ops::Comparison> names = {{Eq, "Equal"},   {Ne, "Equal"},
                                          {Lt, "Less"},    {Le, "LessOrEqual"},
                                          {Gt, "Greater"}, {Ge, "GreaterOrEqual"}};
    const Value result = op(names.at(function), in_);
    return function == Ne ? op("Not", {result}) : result;
  }

  Value size_arithmetic() const {
    using enum SizeFunction;
    const Names<SizeFunction> names = {{Add, "Add"}, {Sub, "Sub"}, {Mul, "Mul"},
                                       {Mod, "Mod"}, {Max, "Max"}, {Min, "Min"}};
    const auto function = node_.get(&attrs::SizeArithmetic::function);
    if (function == FloorDiv) return op("Div", {op("Sub", {in_[0], op("Mod", in_)}), in_[1]});
    if (names.contains(function)) return op(names.at(function), in_);
    return out_.cast(compare(named<ops::Comparison>(spelled(function))), DType::I64);
  }

  Value pointwise() const {
    using enum ops::Unary;
    const Names<ops::Unary> plain = {{Abs, "Abs"},
                                     {Ceil, "Ceil"},
                                     {Cos, "Cos"},
                                     {Erf, "Erf"},
                                     {Exp, "Exp"},
                                     {Floor, "Floor"},
                                     {HardSwish, "HardSwish"},
                                     {Log, "Log"},
                                     {Mish, "Mish"},
                                     {Reciprocal, "Reciprocal"},
                                     {Round, "Round"},
                                     {Sigmoid, "Sigmoid"},
                                     {Sign, "Sign"},
                                     {Sin, "Sin"},
                                     {Sqrt, "Sqrt"},
                                     {Tanh, "Tanh"}};
    const auto name = node_.get(&attrs::Pointwise::function);
    const Value& x = in_[0];
    const double a = node_.get(&attrs::Pointwise::a);
    const double b = node_.get(&attrs::Pointwise::b);
    const auto gated = [&](const Value& gate) { return times(op("Mul", {x, plus(gate, 1)}), 0.5); };
    if (plain.contains(name)) return op(plain.at(name), in_);
    if (name == Clamp) return op("Clip", {x, out_.real(a), out_.real(b)});
    if (name == Divide) return op("Div", {x, out_.real(a)});
    if (name == Elu) return op("Selu", in_, {{"alpha", a / b}, {"gamma", b}});
    if (name == Gelu || name == GeluPolynomial)
      return gated(op("Erf", {op("Div", {x, out_.real(std::sqrt(2.0))})}));
    if (name == GeluTanh || name == GeluTanhPolynomial)
      return gated(
          op("Tanh", {op("Mul", {x, plus(times(op("Mul", {x, x}), 0.0356774081), 0.797884561)})}));
    if (name == HardSigmoid) return op("HardSigmoid", in_, {{"alpha", 1.0 / 6}, {"beta", 0.5}});
    if (name == LeakyRelu) return op("LeakyRelu", in_, {{"alpha", a}});
    if (name == Line) return b == 0 ? times(x, a) : plus(a == 1 ? x : times(x, a), b);
    if (name == Power) return op("Pow", {x, out_.real(a)});
    if (name == Rsqrt) return op("Reciprocal", {op("Sqrt", in_)});
    if (name == Silu) return op("Mul", {x, op("Sigmoid", in_)});
    if (name == Square) return op("Mul", {x, x});
    if (name == Trunc) return op("Mul", {op("Sign", in_), op("Floor", {op("Abs", in_)})});
    QATC_ASSERT(name == Softplus);
    return op("Where", {op("Greater", {times(x, a), out_.real(b)}), x,
                        times(op("Softplus", {times(x, a)}), 1 / a)});
  }

  Value reduce() const {
    using enum ops::Reduction;
    const Names<ops::Reduction> names = {
        {Sum, "ReduceSum"}, {Mean, "ReduceMean"}, {Max, "ReduceMax"}, {Min, "ReduceMin"}};
    const auto [function, first, last] = node_.as<attrs::Reduce>();
    if (names.contains(function)) return op(names.at(function), {in_[0], axes(first, last + 1)});
    return op(function == ArgMax ? "ArgMax" : "ArgMin", in_, {{"axis", first}});
  }

  Value softmax() const {
    const auto softmax = node_.as<attrs::Softmax>();
    const Value result = op(softmax.log ? "LogSoftmax" : "Softmax", in_, along_axis());
    return softmax.safe ? without_nan(result) : result;
  }

  /// In float: no runtime has a form of it that rounds as qatc does.
  Value attention() const {
    Ints order;
    llvm::append_range(order, llvm::seq(node_.operand(1)->type().rank()));
    std::iter_swap(order.end() - 2, order.end() - 1);
    Value scores =
        op("Mul", {op("MatMul", {in_[0], op("Transpose", {in_[1]}, {{"perm", order}})}), in_[3]});
    if (in_.size() > 4) scores = op("Add", {scores, in_[4]});
    if (node_.get(&attrs::Attention::causal)) {
      const Value keys = op("Shape", {scores}, {{"start", int64_t{-1}}});
      const Value seen = op("LessOrEqual", {count_to(keys), column(count_to(extent(rank() - 2)))});
      scores = op("Where", {seen, scores, out_.real(-INFINITY)});
    }
    const Value weights = op("Softmax", {scores}, {{"axis", int64_t{-1}}});
    return op("MatMul", {in_.size() > 4 ? without_nan(weights) : weights, in_[2]});
  }

  Value without_nan(const Value& x) const {
    return op("Where", {op("IsNaN", {x}), out_.real(0), x});
  }

  Value layer_norm() const {
    const double eps = node_.get(&attrs::LayerNorm::eps);
    if (in_.size() > 1) return op("LayerNormalization", in_, {{"axis", axis()}, {"epsilon", eps}});
    const auto mean = [&](const Value& x) { return op("ReduceMean", {x, axes(axis(), rank())}); };
    const Value centred = op("Sub", {in_[0], mean(in_[0])});
    return op("Div", {centred, op("Sqrt", {plus(mean(op("Mul", {centred, centred})), eps)})});
  }

  Value pool() const {
    const auto pool = node_.as<attrs::Pool>();
    Attributes window = {{"kernel_shape", ints(pool.kernel)},
                         {"strides", ints(pool.stride)},
                         {"pads", pads(pool.padding)},
                         {"ceil_mode", int64_t{pool.ceil_mode}}};
    if (node_.is(Op::MaxPool2d))
      window.set("dilations", ints(node_.get(&attrs::MaxPool::dilation)));
    if (node_.is(Op::AvgPool2d))
      window.set("count_include_pad", int64_t{node_.get(&attrs::AvgPool::count_padding)});
    return op(node_.is(Op::MaxPool2d) ? "MaxPool" : "AveragePool", in_, window);
  }

  /// ONNX has none, but along each axis it is a product with a matrix that follows from the sizes.
  Value adaptive_average() const {
    Value x = in_[0];
    for (const int64_t at : {2, 3}) {
      const int64_t size = node_.get(&attrs::AdaptivePool::size)[at - 2];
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
    const auto resize = node_.as<attrs::Resize>();
    const bool is_nearest = node_.is(Op::UpsampleNearest2d);
    const bool floors = is_nearest && !resize.exact;
    Attributes how = {
        {"mode", is_nearest ? "nearest" : (resize.cubic ? "cubic" : "linear")},
        {"coordinate_transformation_mode",
         floors ? "asymmetric" : (resize.align_corners ? "align_corners" : "half_pixel")},
        {"nearest_mode", floors ? "floor" : "round_prefer_ceil"}};
    if (resize.antialias) {
      how.set("antialias", int64_t{1});
      how.set("exclude_outside", int64_t{1});
      how.set("cubic_coeff_a", -0.5);
    }
    if (in_.size() > 1)
      return op("Resize", {in_[0], "", "", joined({extents(0, 2), in_[1], in_[2]})}, how);
    const Tensor scales = Tensor::of<double>({4}, {1, 1, resize.scale_h, resize.scale_w});
    return op("Resize", {in_[0], "", out_.constant(scales.cast(DType::F32))}, how);
  }

  Value pad() const {
    const int64_t at = axis();
    const auto zeros = [&](int64_t count) { return out_.integers(Ints(count)); };
    const Value amounts =
        joined({zeros(at), in_[1], zeros(rank() - 1), in_[2], zeros(rank() - 1 - at)});
    const Tensor fill = Tensor::of<double>({}, {node_.get(&attrs::Pad::value)})
                            .cast(node_.type().quantization ? DType::F32 : node_.type().dtype);
    using enum ops::PadMode;
    const Names<ops::PadMode> modes = {
        {Constant, "constant"}, {Reflect, "reflect"}, {Replicate, "edge"}, {Circular, "wrap"}};
    return op("Pad", {in_[0], amounts, out_.constant(fill)},
              {{"mode", modes.at(node_.get(&attrs::Pad::mode))}});
  }

  Value grid_sample() const {
    const auto [nearest, padding, align_corners] = node_.as<attrs::GridSample>();
    return op("GridSample", in_,
              {{"mode", nearest ? "nearest" : "bilinear"},
               {"padding_mode", spelled(padding)},
               {"align_corners", int64_t{align_corners}}});
  }

  Value unfold() const {
    const auto [at, size, step] = node_.as<attrs::Unfold>();
    const Value starts = count_to(op("Sub", {extent(at), out_.integers({size - 1})}), step);
    const Value windows =
        op("Gather", {in_[0], op("Add", {column(starts), axes(0, size)})}, along_axis());
    Ints order;
    llvm::append_range(order, llvm::seq(rank() + 1));
    std::rotate(order.begin() + at + 1, order.begin() + at + 2, order.end());
    return op("Transpose", {windows}, {{"perm", order}});
  }

  /// Several indices are one into the axes that they are for, flattened.
  Value index() const {
    const int64_t first = axis();
    const int64_t end = first + std::ssize(in_) - 1;
    if (in_.size() == 2) return op("Gather", in_, along_axis());
    Value position = number(0);
    for (int64_t at = first; at < end; ++at) {
      const Value length = op("Squeeze", {extent(at)});
      position =
          op("Add", {op("Mul", {position, length}), op("Mod", {in_[1 + at - first], length})});
    }
    const Value merged =
        op("Reshape",
           {in_[0], joined({extents(0, first), out_.integers({-1}), extents(end, rank())})});
    return op("Gather", {merged, position}, along_axis());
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
