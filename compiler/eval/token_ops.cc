#include "compiler/eval/token_ops.h"

#include "compiler/eval/math.h"
#include "runtime/base/indexing.h"
#include "runtime/base/tokens.h"

namespace qatc::eval {
namespace {

using namespace math;

constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

Shape with_last(Shape shape, int64_t extent) {
  shape.back() = extent;
  return shape;
}

template <class T>
std::span<T> row_of(const Tensor& tensor, int64_t index) {
  const int64_t width = tensor.shape().back();
  return tensor.values<T>().subspan(index * width, width);
}

/// Equation (18), for each row along the last axis. The integers are held in floats.
struct SymmetricRows {
  SymmetricRows(const Tensor& values, bool pair_safe)
      : integers(DType::F32, values.shape()), scales(DType::F32, with_last(values.shape(), 1)) {
    for (int64_t r = 0; r < scales.size(); ++r) {
      const auto row = row_of<float>(values, r);
      float largest = 0;
      const auto hold = [&](float x) {
        largest = std::isnan(x) ? x : std::max(largest, std::abs(x));
      };
      std::ranges::for_each(row, hold);
      for (size_t i = 0; pair_safe && i + 1 < row.size(); i += 2) hold(row[i] + row[i + 1]);
      const float scale = scales.values<float>()[r] = symmetric_scale(largest);
      std::ranges::transform(row, row_of<float>(integers, r).begin(), [&](float x) {
        return std::isnan(scale) ? 0 : std::nearbyint(x * (1 / scale));
      });
    }
  }

  Tensor dequantized() const { return integers * scales; }

  Tensor integers, scales;
};

/// Equations (17) to (20) for one head. The channels of the values are rows here.
class Head {
 public:
  Head(const Tensor& query, const Tensor& key, const Tensor& value, float scale)
      : queries_(Tokens::of(query, 8)),
        keys_(key, /*pair_safe=*/true),
        channels_(transposed(value), /*pair_safe=*/false),
        sums_(token_sums(queries_, keys_.integers)),
        scale_(scale) {}

  /// `bias` has a number for each key that the query sees.
  void attend(int64_t query, std::span<const float> bias, std::span<float> result) const {
    std::vector<float> scores;
    float most = -INFINITY;
    for (size_t k = 0; k < bias.size(); ++k) {
      const TokenScale token{queries_.scales.values<float>()[query], 0};
      const float key_scale = keys_.scales.values<float>()[k] * scale_;
      scores.push_back(token.result(row_of<int32_t>(sums_, query)[k], 0, key_scale, 0) + bias[k]);
      most = std::isnan(scores[k]) ? kNaN : std::max(most, scores[k]);
    }
    std::vector<int64_t> weights(scores.size());
    for (size_t k = 0; std::isfinite(most) && k < scores.size(); ++k)
      weights[k] = AttentionWeight::of(scores[k], most);
    const float inverse =
        AttentionWeight::inverse_of(mixed(weights, std::vector(weights.size(), 1.0F)), most);
    for (int64_t c = 0; c < std::ssize(result); ++c) {
      result[c] = mixed(weights, row_of<float>(channels_.integers, c)) *
                  channels_.scales.values<float>()[c] * inverse;
    }
  }

 private:
  static float mixed(std::span<const int64_t> weights, std::span<const float> values) {
    float total = 0;
    for (size_t k = 0; k < weights.size();) {
      int64_t sum = 0;
      for (const size_t end = std::min(k + AttentionWeight::kKeysInSum, weights.size()); k < end;
           ++k)
        sum += weights[k] * static_cast<int64_t>(values[k]);
      total += static_cast<float>(sum);
    }
    return total;
  }

  Tokens queries_;
  SymmetricRows keys_, channels_;
  Tensor sums_;
  float scale_;
};

}  // namespace

Tokens Tokens::of(const Tensor& values, int32_t bits) {
  const Shape column = with_last(values.shape(), 1);
  Tokens tokens{{DType::U8, values.shape()}, {DType::F32, column}, {DType::I32, column}};
  const int32_t top = (1 << bits) - 1;
  for (int64_t r = 0; r < tokens.scales.size(); ++r) {
    const auto row = row_of<float>(values, r);
    const TokenScale found = token_scale_of(row.data(), nullptr, std::ssize(row), top);
    tokens.scales.values<float>()[r] = found.scale;
    tokens.zero_points.values<int32_t>()[r] = found.zero_point;
    std::ranges::transform(row, row_of<uint8_t>(tokens.integers, r).begin(),
                           [&](float x) { return found.narrow(x, top); });
  }
  return tokens;
}

Tensor Tokens::dequantized() const { return (integers - zero_points) * scales; }

Tensor centred_tokens(const Tensor& values, const std::optional<Tensor>& centre) {
  return centre ? (values - *centre).dense() : values;
}

Tensor round_operand(const ir::Node& layer, size_t index, const Tensor& values) {
  const auto [bits, centre] = layer.as<attrs::TokenScheme>();
  if (index == 0 && !layer.is(ir::Op::Conv2d)) {
    const Tensor rounded = Tokens::of(centred_tokens(values, centre), bits).dequantized();
    return centre ? (rounded + *centre).dense() : rounded;
  }
  if (!layer.is(ir::Op::Attention) || index > 2) return values;
  return index == 1 ? SymmetricRows(values, true).dequantized()
                    : transposed(SymmetricRows(transposed(values), false).dequantized()).dense();
}

Tensor token_sums(const Tokens& tokens, const Tensor& weight) {
  const Array centred_integers = tokens.integers.cast(DType::F64) - tokens.zero_points;
  return matmul(centred_integers, transposed(weight.cast(DType::F64))).dense().cast(DType::I32);
}

Tensor token_product(const Tokens& tokens, const Tensor& weight, const Quantization& q,
                     const Tensor* bias) {
  const Tensor sums = token_sums(tokens, weight);
  Tensor result(DType::F32, sums.shape());
  for (int64_t r = 0; r < tokens.scales.size(); ++r) {
    const TokenScale token{tokens.scales.values<float>()[r], 0};
    for (int64_t c = 0; float& out : row_of<float>(result, r)) {
      out = token.result(row_of<int32_t>(sums, r)[c], 0, q.scale(c),
                         bias ? bias->values<float>()[c] : 0);
      ++c;
    }
  }
  return result;
}

Tensor evaluate_token_linear(const ir::Node& node, std::span<const Tensor> operands) {
  const Tokens tokens = Tokens::of(operands[0], node.input().type().quantization.value().bits);
  Tensor result = token_product(tokens, operands[1], node.operand(1)->type().quant(),
                                node.operand(2) ? &operands[2] : nullptr);
  for (const Interval interval = interval_of(node.activation()); float& x : result.values<float>())
    x = interval.clamp(x);
  return result;
}

Tensor evaluate_attention(const ir::Node& node, std::span<const Tensor> operands) {
  using enum attrs::Attention::Operand;
  const Tensor bias = node.operand(kBias) ? operands[kBias] : Tensor(DType::F32, {});
  const Shape shape = attrs::Attention::shape(operands[kQuery].shape(), operands[kKey].shape(),
                                              operands[kValue].shape(), &bias.shape());
  const int64_t queries = *(shape.end() - 2);
  const int64_t keys = *(operands[kKey].shape().end() - 2);
  const auto by_head = [&](const Tensor& x, int64_t rows, int64_t columns) {
    Shape whole = with_last(shape, columns);
    *(whole.end() - 2) = rows;
    const Tensor all = broadcast_to(x, whole);
    return all.reshaped({element_count(std::span(whole).first(whole.size() - 2)), rows, columns});
  };
  const Tensor query = by_head(operands[kQuery], queries, operands[kQuery].shape().back());
  const Tensor key = by_head(operands[kKey], keys, operands[kKey].shape().back());
  const Tensor value = by_head(operands[kValue], keys, shape.back());
  const Tensor biases = by_head(bias, queries, keys);
  Tensor result(DType::F32, shape);
  for (int64_t h = 0; h < query.shape()[0]; ++h) {
    const Head head(query.rows(h, h + 1), key.rows(h, h + 1).reshaped({keys, key.shape()[2]}),
                    value.rows(h, h + 1), operands[kScale].values<float>()[0]);
    for (int64_t q = 0; q < queries; ++q) {
      const int64_t seen = node.get(&attrs::Attention::causal) ? std::min(q + 1, keys) : keys;
      head.attend(q, row_of<float>(biases, h * queries + q).first(seen),
                  row_of<float>(result, h * queries + q));
    }
  }
  return result;
}

}  // namespace qatc::eval
