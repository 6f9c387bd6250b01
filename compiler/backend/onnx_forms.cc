#include "compiler/backend/onnx_forms.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/Sequence.h>

#include <cmath>

#include "compiler/backend/onnx_images.h"
#include "compiler/backend/onnx_spelling.h"
#include "runtime/base/hadamard.h"

namespace qatc::backend {
namespace {

using ir::Op;

/// ONNX's name for each of some choices.
template <class Enum>
using Names = std::map<Enum, std::string>;

class Form : public OnnxSpelling {
 public:
  using OnnxSpelling::OnnxSpelling;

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
      case Op::Hadamard:
        return hadamard();
      case Op::Cat:
        return op("Concat", in_, along_axis());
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
        return onnx_image_form(node_, in_, out_);
    }
  }

 private:
  int64_t axis() const { return node_.get(&attrs::Axis::axis); }
  Attributes along_axis() const { return {{"axis", axis()}}; }
  int64_t rank() const { return node_.input().type().rank(); }

  Value sizes() const { return joined({in_.begin() + 1, in_.end()}); }
  /// To ONNX, a size of 0 would otherwise mean the input's extent.
  Value reshape(const Value& x, const Value& sizes) const {
    const auto is_free = [](const ir::Node* size) { return size->constant_size() == -1; };
    return op("Reshape", {x, sizes},
              {{"allowzero", int64_t{llvm::none_of(node_.operands(), is_free)}}});
  }
  Value flat(const Value& x) const { return op("Reshape", {x, out_.integers({-1})}); }
  Value length(int64_t at) const { return op("Squeeze", {extent(at)}); }
  /// Positions around an axis. An empty one has none, but a divisor of 0 would still be refused.
  Value wrapped(const Value& positions, int64_t at) const {
    return op("Mod", {positions, op("Max", {length(at), number(1)})});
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
    if (name == Silu || name == SiluPolynomial) return op("Mul", {x, op("Sigmoid", in_)});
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
    using enum attrs::Attention::Operand;
    Ints order;
    llvm::append_range(order, llvm::seq(node_.operand(kKey)->type().rank()));
    std::iter_swap(order.end() - 2, order.end() - 1);
    const Value key = op("Transpose", {in_[kKey]}, {{"perm", order}});
    Value scores = op("Mul", {op("MatMul", {in_[kQuery], key}), in_[kScale]});
    if (node_.operand(kBias)) scores = op("Add", {scores, in_[kBias]});
    if (node_.get(&attrs::Attention::causal)) {
      const Value keys = op("Shape", {scores}, {{"start", int64_t{-1}}});
      const Value seen = op("LessOrEqual", {count_to(keys), column(count_to(extent(rank() - 2)))});
      scores = op("Where", {seen, scores, out_.real(-INFINITY)});
    }
    const Value weights = op("Softmax", {scores}, {{"axis", int64_t{-1}}});
    return op("MatMul", {node_.operand(kBias) ? without_nan(weights) : weights, in_[kValue]});
  }

  Value without_nan(const Value& x) const {
    return op("Where", {op("IsNaN", {x}), out_.real(0), x});
  }

  Value layer_norm() const {
    const auto [first, eps, rms] = node_.as<attrs::LayerNorm>();
    if (in_.size() > 1 && !rms)
      return op("LayerNormalization", in_, {{"axis", first}, {"epsilon", eps}});
    const auto mean = [&](const Value& x) { return op("ReduceMean", {x, axes(axis(), rank())}); };
    Value x = rms ? in_[0] : op("Sub", {in_[0], mean(in_[0])});
    x = op("Div", {x, op("Sqrt", {plus(mean(op("Mul", {x, x})), eps)})});
    if (node_.operand(1)) x = op("Mul", {x, in_[1]});
    return node_.operand(2) ? op("Add", {x, in_[2]}) : x;
  }

  Value hadamard() const {
    const Tensor matrix(DType::F32, {kHadamardOrder, kHadamardOrder});
    for (int64_t i = 0; i < matrix.size(); ++i)
      matrix.values<float>()[i] = hadamard_entry(i / kHadamardOrder, i % kHadamardOrder);
    const Ints runs = {-1, kHadamardOrder, node_.type().shape.back() / kHadamardOrder};
    const Value x = op("Reshape", {op("Mul", in_), out_.integers(runs)});
    return reshape(op("MatMul", {out_.constant(matrix), x}), extents(0, rank()));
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
};

}  // namespace

std::optional<OnnxWriter::Value> onnx_form(const ir::Node& node, const OnnxWriter::Values& operands,
                                           OnnxWriter& out) {
  return Form(node, operands, out).write();
}

}  // namespace qatc::backend
