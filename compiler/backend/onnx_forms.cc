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
        return where();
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
        return repeats_evenly() ? resize() : nearest_by_gathering();
      case Op::UpsampleBilinear2d:
      case Op::UpsampleFiltered2d:
        return shifts_without_resizing() ? std::nullopt : std::optional(resize());
      case Op::GridSample:
        return grid_sample();
      case Op::Flatten:
        return flattened(node_.get(&attrs::Flatten::first), node_.get(&attrs::Flatten::last));
      case Op::Reshape:
        return reshape(in_[0], sizes());
      case Op::Expand:
        // ONNX Runtime's optimizer drops an expansion from 1 to 0.
        if (llvm::is_contained(node_.type().shape, 0))
          return reshape(op("Slice", {flat(in_[0]), out_.integers({0}), out_.integers({0})}),
                         sizes());
        return op("Expand", {in_[0], sizes()});
      case Op::Permute:
        return op("Transpose", in_, {{"perm", node_.get(&attrs::Permute::order)}});
      case Op::Slice:
        return slice(in_[1], in_[2], node_.get(&attrs::Slice::step));
      case Op::Pad:
        return pad();
      case Op::Roll:
        return op("Gather",
                  {in_[0], wrapped(op("Sub", {count_to(extent(axis())), in_[1]}), axis())},
                  along_axis());
      case Op::Flip:
        return slice(out_.integers({-1}), out_.integers({-INT64_MAX}), -1);
      case Op::Unfold:
        return unfold();
      case Op::Index:
        return index();
      case Op::Put:
        return put();
      case Op::TopK:
        op("TopK", in_, {{"axis", axis()}, {"largest", int64_t{node_.get(&attrs::TopK::largest)}}});
        return out_.next_result();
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
  /// To ONNX, a size of 0 would otherwise mean the input's extent.
  Value reshape(const Value& x, const Value& sizes) const {
    const auto is_free = [](const ir::Node* size) { return size->constant_size() == -1; };
    return op("Reshape", {x, sizes},
              {{"allowzero", int64_t{llvm::none_of(node_.operands(), is_free)}}});
  }
  Value flat(const Value& x) const { return op("Reshape", {x, out_.integers({-1})}); }
  Value column(const Value& x) const { return op("Reshape", {x, out_.integers({-1, 1})}); }
  Value extent(int64_t at) const { return extents(at, at + 1); }
  Value length(int64_t at) const { return op("Squeeze", {extent(at)}); }
  /// Positions around an axis. An empty one has none, but a divisor of 0 would still be refused.
  Value wrapped(const Value& positions, int64_t at) const {
    return op("Mod", {positions, op("Max", {length(at), number(1)})});
  }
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
    const Names<ops::Binary> names = {{Add, "Add"}, {Div, "Div"}, {Max, "Max"},
                                      {Min, "Min"}, {Mul, "Mul"}, {Pow, "Pow"}};
    const auto function = node_.get(&attrs::Binary::function);
    if (function == Prelu)
      return op("Where", {op("Greater", {in_[0], out_.real(0)}), in_[0], op("Mul", in_)});
    if (names.contains(function)) return op(names.at(function), in_);
    Value rest = remainder();
    if (function == Remainder) return rest;
    const Value quotient = op("Div", {op("Sub", {in_[0], rest}), in_[1]});
    return node_.type().is_float() ? op("Round", {quotient}) : quotient;
  }

  /// For floats ONNX has only C's, which has the sign of the dividend.
  Value remainder() const {
    if (!node_.type().is_float()) return op("Mod", in_);
    const Value rest = op("Mod", in_, {{"fmod", int64_t{1}}});
    const Value differs =
        op("Less", {op("Mul", {op("Sign", {rest}), op("Sign", {in_[1]})}), out_.real(0)});
    return op("Where", {differs, op("Add", {rest, in_[1]}), rest});
  }

  /// ONNX Runtime chooses among neither flags nor signed bytes.
  Value where() const {
    const DType dtype = node_.type().dtype;
    if (dtype != DType::Bool && dtype != DType::I8) return op("Where", in_);
    return out_.cast(
        op("Where", {in_[0], out_.cast(in_[1], DType::I32), out_.cast(in_[2], DType::I32)}), dtype);
  }

  Value put() const {
    const auto combine = node_.as<attrs::Put>().combine;
    const Value result = op("ScatterElements", {flat(in_[0]), flat(in_[1]), flat(in_[2])},
                            {{"reduction", combine ? spelled(*combine) : "none"}});
    return reshape(result, extents(0, rank()));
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
    if (name == Log10 || name == Log2)
      return op("Div", {op("Log", in_), out_.real(std::log(name == Log2 ? 2 : 10))});
    if (name == Log1p) return op("Log", {plus(x, 1)});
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

  Value pooled(const Value& x, Pair padding, bool ceil_mode, bool counts_padding) const {
    const auto pool = node_.as<attrs::Pool>();
    Attributes window = {{"kernel_shape", ints(pool.kernel)},
                         {"strides", ints(pool.stride)},
                         {"pads", pads(padding)},
                         {"ceil_mode", int64_t{ceil_mode}}};
    if (node_.is(Op::MaxPool2d))
      window.set("dilations", ints(node_.get(&attrs::MaxPool::dilation)));
    if (node_.is(Op::AvgPool2d)) window.set("count_include_pad", int64_t{counts_padding});
    return op(node_.is(Op::MaxPool2d) ? "MaxPool" : "AveragePool", {x}, window);
  }

  /// How far the last window of ceil mode reaches beyond the padding.
  Value overhang(const Window& window, int at) const {
    const auto size = [&](int64_t value) { return out_.integers({value}); };
    const int64_t stride = window.stride[at];
    const int64_t padding = window.padding[at];
    const Value travel = op("Add", {extent(2 + at), size(2 * padding - window.reach(at))});
    // No window starts in the padding behind the input.
    const Value latest = op("Min", {op("Add", {travel, size(stride - 1)}),
                                    op("Add", {extent(2 + at), size(padding - 1)})});
    const Value start = op("Sub", {latest, op("Mod", {latest, size(stride)})});
    return op("Max", {op("Sub", {start, travel}), size(0)});
  }

  /// In ceil mode, runtimes disagree on a window that would start behind the input, and on what
  /// divides one that overhangs the padding. Where either can happen, this pads by itself.
  Value pool() const {
    const auto pool = node_.as<attrs::Pool>();
    const Window window = pool.window(node_.get(&attrs::MaxPool::dilation));
    const bool counts_padding = node_.get(&attrs::AvgPool::count_padding) && pool.padding != Pair{};
    const auto may_start_behind = [&](int at) {
      return pool.stride[at] + pool.padding[at] > window.reach(at);
    };
    if (!pool.ceil_mode || !(counts_padding || may_start_behind(0) || may_start_behind(1)))
      return pooled(in_[0], pool.padding, pool.ceil_mode, counts_padding);

    const Value amounts =
        joined({out_.integers(Ints(6)), overhang(window, 0), overhang(window, 1)});
    const auto padded = [&](const Value& x, double fill) {
      return op("Pad", {x, amounts, out_.real(fill)});
    };
    if (node_.is(Op::MaxPool2d))
      return pooled(padded(in_[0], std::numeric_limits<float>::lowest()), pool.padding, false,
                    false);
    const Pair counted = counts_padding ? pool.padding : Pair{};
    const Value plane = op("Add", {extents(2, 4), out_.integers({2 * counted[0], 2 * counted[1]})});
    const Value ones = op("Expand", {out_.real(1), joined({out_.integers({1, 1}), plane})});
    return op("Div",
              {pooled(padded(in_[0], 0), pool.padding, false, true),
               pooled(padded(ones, 0), counts_padding ? Pair{} : pool.padding, false, true)});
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

  double factor(int64_t at) const {
    return node_.get(at == 2 ? &attrs::Resize::scale_h : &attrs::Resize::scale_w);
  }

  /// Whether a nearest resize is known to give each pixel a whole number of times.
  bool repeats_evenly() const {
    return llvm::all_of(std::array{2, 3}, [&](int64_t at) {
      if (in_.size() == 1) return factor(at) == std::floor(factor(at));
      const int64_t from = node_.input().type().shape[at];
      return from > 0 && node_.type().shape[at] > 0 && node_.type().shape[at] % from == 0;
    });
  }

  /// ONNX divides by the factor where PyTorch multiplies by its inverse, and at a tie the two pick
  /// different pixels. These are the steps of Resampling.
  Value nearest_by_gathering() const {
    const auto resize = node_.as<attrs::Resize>();
    const auto real = [&](const Value& x) { return out_.cast(x, DType::F32); };
    Value x = in_[0];
    for (const int64_t at : {2, 3}) {
      const Value from = extent(at);
      const Value to =
          in_.size() > 1
              ? in_[at - 1]
              : out_.cast(op("Mul", {out_.cast(from, DType::F64),
                                     out_.constant(Tensor::of<double>({}, {factor(at)}))}),
                          DType::I64);
      const Value ratio = op("Div", {real(from), real(to)});
      Value step = in_.size() > 1 ? ratio : out_.real(1 / factor(at));
      if (in_.size() == 1 && !resize.exact && !resize.by_factor) {
        const Value is_plain =
            op("Or", {op("Equal", {to, from}), op("Equal", {to, op("Add", {from, from})})});
        step = op("Where", {is_plain, ratio, step});
      }
      const Value places = op("Mul", {plus(real(count_to(to)), resize.exact ? 0.5 : 0), step});
      x = op("Gather",
             {x, op("Min", {out_.cast(places, DType::I64), op("Sub", {from, number(1)})})},
             {{"axis", at}});
    }
    return x;
  }

  /// By a factor near 1, a bicubic resize moves the pixels even if their number stays. ONNX Runtime
  /// takes that for a copy.
  bool shifts_without_resizing() const {
    const auto resize = node_.as<attrs::Resize>();
    const Shape& shape = node_.type().shape;
    return resize.cubic && !resize.antialias && !resize.align_corners && in_.size() == 1 &&
           (factor(2) != 1 || factor(3) != 1) && shape[2] != kDynamic &&
           shape == node_.input().type().shape;
  }

  /// The float32 factor by which ONNX gets PyTorch's extent, and leaves an axis alone if that does.
  float onnx_factor(int64_t at) const {
    const int64_t from = node_.input().type().shape[at];
    const int64_t to = node_.type().shape[at];
    const auto resize = node_.as<attrs::Resize>();
    auto scale = static_cast<float>(factor(at));
    if (from == kDynamic) return scale;
    if (from == to && (!resize.cubic || resize.antialias)) return 1;
    const auto extent_by = [&] { return static_cast<int64_t>(static_cast<float>(from) * scale); };
    while (extent_by() != to) scale = std::nextafter(scale, extent_by() < to ? INFINITY : 0.0F);
    return scale;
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
    Value scales = out_.constant(Tensor::of<float>({4}, {1, 1, onnx_factor(2), onnx_factor(3)}));
    const auto may_keep_extent = [&](int64_t at) {
      return node_.type().shape[at] == kDynamic && factor(at) > 1 && factor(at) < 2;
    };
    if ((!resize.cubic || resize.antialias) && (may_keep_extent(2) || may_keep_extent(3))) {
      const Value before = out_.cast(extents(0, 4), DType::F32);
      const Value is_kept = op("Equal", {op("Floor", {op("Mul", {before, scales})}), before});
      scales = op("Where", {is_kept, out_.real(1), scales});
    }
    return op("Resize", {in_[0], "", scales}, how);
  }

  Value flattened(int64_t first, int64_t last) const {
    const auto with = [&](const Value& merged) {
      return joined({extents(0, first), merged, extents(last + 1, rank())});
    };
    if (!llvm::is_contained(node_.input().type().shape, 0))
      return op("Reshape", {in_[0], with(out_.integers({-1}))});
    // Beside an extent of 0, -1 could be any size.
    return reshape(in_[0], with(op("ReduceProd", {extents(first, last + 1)})));
  }

  Value pad() const {
    const int64_t at = axis();
    const Tensor fill = Tensor::of<double>({}, {node_.get(&attrs::Pad::value)})
                            .cast(node_.type().quantization ? DType::F32 : node_.type().dtype);
    using enum ops::PadMode;
    const Names<ops::PadMode> modes = {
        {Constant, "constant"}, {Reflect, "reflect"}, {Replicate, "edge"}, {Circular, "wrap"}};
    const auto padded = [&](const Value& x, const Value& before, const Value& after,
                            ops::PadMode mode) {
      const auto zeros = [&](int64_t count) { return out_.integers(Ints(count)); };
      const Value amounts =
          joined({zeros(at), before, zeros(rank() - 1), after, zeros(rank() - 1 - at)});
      return op("Pad", {x, amounts, out_.constant(fill)}, {{"mode", modes.at(mode)}});
    };
    const auto mode = node_.get(&attrs::Pad::mode);
    const auto may_crop = [](const ir::Node* size) {
      return size->constant_size().value_or(-1) < 0;
    };
    if (mode == Constant || llvm::none_of(node_.operands().drop_front(), may_crop))
      return padded(in_[0], in_[1], in_[2], mode);
    // ONNX Runtime would crop first, and so lose what the other end mirrors.
    const auto with_zero = [&](const char* function, size_t operand) {
      return op(function, {in_[operand], out_.integers({0})});
    };
    return padded(padded(in_[0], with_zero("Max", 1), with_zero("Max", 2), mode),
                  with_zero("Min", 1), with_zero("Min", 2), Constant);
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
      position = op("Add", {op("Mul", {position, length(at)}), wrapped(in_[1 + at - first], at)});
    }
    return op("Gather", {flattened(first, end - 1), position}, along_axis());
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
