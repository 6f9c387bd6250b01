// Sums of integers are exact in float64, so LibTorch's float ops on centred integers give the
// accumulators, and the formulas do the rest.
#include "compiler/eval/integer_ops.h"

#include "compiler/eval/aten.h"
#include "compiler/eval/aten_form.h"
#include "compiler/eval/math.h"
#include "compiler/eval/recurrent.h"
#include "compiler/eval/token_ops.h"
#include "compiler/ir/lexer.h"
#include "runtime/base/arithmetic.h"
#include "runtime/base/geometry.h"

namespace qatc::eval {
namespace {

using ir::Op;

/// The tensor whose element `i` is `element(i)`.
template <class Element>
Tensor tabulate(const Shape& shape, const Element& element) {
  using T = decltype(element(0));
  Tensor result(kDTypeOf<T>, shape);
  for (int64_t i = 0; T& value : result.values<T>()) value = element(i++);
  return result;
}

/// Gives the index along `axis` of an element.
auto index_along(const Shape& shape, size_t axis) {
  return [extent = shape[axis], inner = element_count(std::span(shape).subspan(axis + 1))](
             int64_t i) { return i / inner % extent; };
}

class QuantizedOp {
 public:
  QuantizedOp(const ir::Node& node, std::span<const Tensor> operands)
      : node_(node), operands_(operands) {}

  Tensor exact_sums() const {
    return unclamped({centred(0), centred(1), node_.operand(2) ? centred(2) : Tensor()});
  }

  Tensor weighted() const {
    const Tensor sums = exact_sums();
    const auto channel =
        index_along(sums.shape(), node_.is(Op::Linear) ? sums.shape().size() - 1 : 1);
    return accumulated(sums, [&](int64_t i) { return quant(1).scale(channel(i)); });
  }

  Tensor matmul() const {
    return accumulated(exact_sums(), [&](int64_t) { return quant(1).scale(); });
  }

  Tensor embedding() const { return unclamped({operands_[0], dequantize(operands_[1], quant(1))}); }

  Tensor rescaled(size_t operand, Activation activation) const {
    const Rescale formula = rescale(quant(operand), out(), activation);
    return tabulate(operands_[operand].shape(),
                    [&](int64_t i) { return formula(bytes(operand)[i]); });
  }

  Tensor add() const {
    const Addition sum =
        addition(quant(0), quant(1), node_.get(&attrs::Add::alpha), out(), node_.activation());
    return tabulate(common_shape(operands_[0].shape(), operands_[1].shape()),
                    [&](int64_t i) { return sum(bytes(0)[i], bytes(1)[i]); });
  }

  Tensor mul() const {
    const Shape& shape = operands_[0].shape();
    const int64_t repeats = scaled_run(shape, operands_[1].shape());
    const Multiplication product = multiplication(quant(0), quant(1), out(), node_.activation());
    return tabulate(shape, [&](int64_t i) { return product(bytes(0)[i], bytes(1)[i / repeats]); });
  }

  Tensor look_up() const {
    const auto table = node_.get(&attrs::Pointwise::table).cast(DType::U8).reshaped({256});
    return tabulate(operands_[0].shape(),
                    [&](int64_t i) { return table.values<uint8_t>()[bytes(0)[i]]; });
  }

  Tensor cat() const {
    std::vector<Tensor> parts;
    for (size_t i = 0; i < operands_.size(); ++i) parts.push_back(rescaled(i, Activation::None));
    return unclamped(parts);
  }

  Tensor affine() const {
    const Shape& shape = operands_[0].shape();
    const auto channel = index_along(shape, 1);
    common_shape({shape[1]}, operands_[1].shape());
    return narrow(shape, [&](int64_t i) {
      const double gain = operands_[1].values<float>()[channel(i)];
      const double shift = operands_[2].values<float>()[channel(i)];
      return qatc::centred(bytes(0)[i], quant(0).zero_point) *
                 multiplier(gain * quant(0).scale(), out().scale()) +
             multiplier(shift, out().scale());
    });
  }

  Tensor average() const {
    const Tensor means = unclamped({centred(0)});
    const Tensor divisors =
        node_.is(Op::AvgPool2d) ? window_divisors() : adaptive_divisors(means.shape());
    return narrow(means.shape(), [&](int64_t i) {
      const double divisor = divisors.values<double>()[i % divisors.size()];
      return static_cast<float>(std::nearbyint(means.values<double>()[i] * divisor)) *
             (multiplier(quant(0).scale(), out().scale()) / static_cast<float>(divisor));
    });
  }

  Tensor bilinear() const {
    const Shape& from = operands_[0].shape();
    const bool sized = operands_.size() > 1;
    const auto resize = node_.as<attrs::Resize>();
    const Shape to = sized ? Shape{from[0], from[1], operands_[1].values<int64_t>()[0],
                                   operands_[2].values<int64_t>()[0]}
                           : resize.shape(from);
    const Resampling vertical{from[2], to[2], sized ? 0 : resize.scale_h, resize.align_corners};
    const Resampling horizontal{from[3], to[3], sized ? 0 : resize.scale_w, resize.align_corners};
    return narrow(to, [&](int64_t i) {
      const Blend y = vertical.linear(i / to[3] % to[2]);
      const Blend x = horizontal.linear(i % to[3]);
      const auto row = [&](int64_t index) {
        const uint8_t* q = &bytes(0)[(i / (to[2] * to[3]) * from[2] + index) * from[3]];
        return x(qatc::centred(q[x.first], quant(0).zero_point),
                 qatc::centred(q[x.second], quant(0).zero_point));
      };
      return y(row(y.first), row(y.second)) * multiplier(quant(0).scale(), out().scale());
    });
  }

 private:
  const Quantization& quant(size_t operand) const { return node_.operand(operand)->type().quant(); }
  const Quantization& out() const { return node_.type().quant(); }
  std::span<const uint8_t> bytes(size_t operand) const {
    return operands_[operand].values<uint8_t>();
  }

  Tensor centred(size_t operand) const {
    Tensor values = operands_[operand].cast(DType::F64);
    for (double& value : values.values<double>()) value -= quant(operand).zero_point;
    return values;
  }

  Tensor unclamped(const std::vector<Tensor>& operands) const {
    ir::NodeSpec spec = node_.spec().without_activation();
    return call_aten(aten_form(spec), operands);
  }

  template <class Element>
  Tensor narrow(const Shape& shape, const Element& element) const {
    const OutputStage stage = output_stage(out(), node_.activation());
    return tabulate(shape, [&](int64_t i) { return stage.narrow(element(i)); });
  }

  /// Equations (6) and (15). `other_scale(i)` is the scale of the second factor of sum `i`.
  template <class Scale>
  Tensor accumulated(const Tensor& sums, const Scale& other_scale) const {
    const bool to_float = node_.type().is_float();
    const auto scaled = [&](int64_t i) {
      const float scale = accumulator_scale(quant(0).scale(), other_scale(i));
      return static_cast<float>(sums.values<double>()[i]) *
             multiplier(scale, to_float ? 1 : out().scale());
    };
    if (!to_float) return narrow(sums.shape(), scaled);
    const Interval interval = interval_of(node_.activation());
    return tabulate(sums.shape(), [&](int64_t i) { return interval.clamp(scaled(i)); });
  }

  /// A window's divisor is its sum over ones, divided by its mean over ones.
  Tensor window_divisors() const {
    const Shape& shape = operands_[0].shape();
    const Tensor ones = tabulate({1, 1, shape[2], shape[3]}, [](int64_t) { return 1.0; });
    const ir::Expr mean = aten_form(node_.spec());
    ir::Expr sum = mean;
    sum.items.push_back(ir::Expr::parse("1"));
    const auto ratio = ir::Expr::call("aten::div.Tensor", {sum, mean});
    return call_aten(ir::Expr::call("aten::round", {ratio}), {{ones}});
  }

  Tensor adaptive_divisors(const Shape& to) const {
    const auto length = [&](int axis, int64_t i) {
      const int64_t from = operands_[0].shape()[axis];
      return ceil_div((i + 1) * from, to[axis]) - i * from / to[axis];
    };
    return tabulate({to[2], to[3]}, [&](int64_t i) {
      return static_cast<double>(length(2, i / to[3]) * length(3, i % to[3]));
    });
  }

  const ir::Node& node_;
  std::span<const Tensor> operands_;
};

}  // namespace

Tensor quantize(const Tensor& values, const Quantization& q) {
  const OutputStage stage = output_stage(q);
  const auto in = values.values<float>();
  return tabulate(values.shape(),
                  [&](int64_t i) { return stage.narrow(in[i] * inverse_scale(q)); });
}

Tensor dequantize(const Tensor& integers, const Quantization& q) {
  const int64_t each = std::max<int64_t>(integers.size() / std::ssize(q.scales), 1);
  return with_element_type(integers.dtype(), [&]<class T>(T) {
    const auto in = integers.values<T>();
    return tabulate(integers.shape(), [&](int64_t i) {
      return static_cast<float>(in[i] - q.zero_point) * q.scale(i / each);
    });
  });
}

Tensor round_to(const Tensor& values, const Quantization& q) {
  return math::round_to_steps(values, q.scale(), -q.zero_point,
                              output_stage(q).high - q.zero_point);
}

Tensor accumulators(const ir::Node& node, std::span<const Tensor> operands) {
  return QuantizedOp(node, operands).exact_sums().cast(DType::I32);
}

Tensor evaluate_quantized(const ir::Node& node, std::span<const Tensor> operands) {
  if (node.input().type().is_per_token()) return evaluate_token_linear(node, operands);
  const QuantizedOp op(node, operands);
  switch (node.op()) {
    case Op::Attention:
      return evaluate_attention(node, operands);
    case Op::Recurrent:
      return evaluate_recurrent(node, operands);
    case Op::Conv2d:
    case Op::Linear:
      return op.weighted();
    case Op::MatMul:
      return op.matmul();
    case Op::Embedding:
      return op.embedding();
    case Op::Relu:
    case Op::Relu6:
      return op.rescaled(0, node.def().is_activation);
    case Op::Add:
      return op.add();
    case Op::Mul:
      return op.mul();
    case Op::Pointwise:
      return op.look_up();
    case Op::Cat:
      return op.cat();
    case Op::Affine:
      return op.affine();
    case Op::AvgPool2d:
    case Op::AdaptiveAvgPool2d:
      return op.average();
    case Op::UpsampleBilinear2d:
      return op.bilinear();
    default:
      fail("its batch norm must be folded first");
  }
}

}  // namespace qatc::eval
