#include "runtime/kernels/attention.h"

#include <numeric>

#include "runtime/operators/operators.h"

namespace qatc::runtime {
namespace {

using enum attrs::Attention::Operand;

/// The heads of a query lie side by side, which is how the layer after attention reads them.
View stored_result(Shape shape) {
  const size_t rank = shape.size();
  if (rank < 4) return View::dense(shape, Layout::Plain);
  Ints order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[rank - 3], order[rank - 2]);
  std::swap(shape[rank - 3], shape[rank - 2]);
  return View::dense(shape, Layout::Plain).permuted(order);
}

void read_operands(Binder& op) {
  if (!op.is_quantized()) fail("it has no float kernel; convert the model");
  require_types(op, {DType::F32, DType::F32, DType::F32, DType::F32}, DType::F32);
  const int64_t rank = op.result().rank();
  for (const size_t operand : {kQuery, kKey, kValue}) {
    if (op.read_plain(operand).rank() != rank || rank < 3) op.mix_samples();
  }
  if (op.read_plain(kScale, /*broadcasts=*/true).rank() != 0) fail("its scale is no scalar");
  if (!op.has(kBias)) return;
  const Type& bias = op.type(kBias);
  if (!bias.is_float()) fail("it cannot take {}", to_string(bias));
  const bool is_shared = bias.rank() < rank || bias.rank() == 0 || bias.shape[0] == 1;
  // The first axis of a shorter bias is not the batch, whatever its extent.
  if (bias.rank() > 0 && bias.rank() < rank && bias.shape[0] == kDynamic) op.mix_samples();
  op.read_plain(kBias, is_shared);
}

}  // namespace

Planner bind_attention(Binder& op) {
  read_operands(op);
  op.take_views();
  op.store_as(stored_result);
  return [causal = op.as<attrs::Attention>().causal, &kernels = op.kernels()](
             std::span<const Planned> in, int64_t threads) -> StagePlan {
    const Shape* bias = in.size() > kBias ? &in[kBias].shape : nullptr;
    const Shape shape =
        attrs::Attention::shape(in[kQuery].shape, in[kKey].shape, in[kValue].shape, bias);
    const Shape heads(shape.begin(), shape.end() - 2);
    const auto operand = [&](size_t index) { return in[index].view.value().matrices(heads); };
    const int64_t outputs = element_count(shape);
    require_memory(4 * outputs);
    Attention attention{.queries = *(shape.end() - 2),
                        .keys = *(in[kKey].shape.end() - 2),
                        .depth = in[kQuery].shape.back(),
                        .value_depth = shape.back(),
                        .causal = causal,
                        .query = operand(kQuery),
                        .key = operand(kKey),
                        .value = operand(kValue),
                        .result = stored_result(shape).matrices(heads),
                        .scale_at = in[kScale].view.value().origin(),
                        .bias = bias ? std::optional(operand(kBias)) : std::nullopt,
                        .bias_is_one_column = bias && (bias->empty() || bias->back() == 1)};
    const int64_t macs =
        outputs / attention.value_depth *
        std::min(attention.keys * (attention.depth + attention.value_depth), int64_t{1} << 26);
    return {{shape}, plan_attention(std::move(attention), kernels, threads), macs};
  };
}

}  // namespace qatc::runtime
