#include "runtime/kernels/conv_parts.h"

#include <bit>
#include <cstring>
#include <numeric>

namespace qatc::runtime {

bool is_pair_safe(std::span<const int8_t> weights) {
  int16_t largest = 0;
  for (size_t i = 0; i < weights.size(); i += 2) {
    largest = std::max(largest, static_cast<int16_t>(std::abs(weights[i] + weights[i + 1])));
  }
  return largest <= kMaxPairSum;
}

void pack_rows(const Tensor& weight, const Kernels& kernels, std::byte* packed) {
  const int64_t outputs = weight.shape()[0];
  const int64_t bytes = weight.shape()[1] * size_of(weight.dtype());
  for (int64_t c = 0; c < outputs; ++c) {
    const std::byte* row = weight.data() + c * bytes;
    const int64_t block = c / kernels.block * kernels.block;
    const int64_t word_bytes = 4 * kernels.block_width(block, outputs);
    std::byte* to = packed + (block * ceil_div(bytes, 4) + c - block) * 4;
    for (int64_t i = 0; i + 4 <= bytes; i += 4, to += word_bytes) std::memcpy(to, row + i, 4);
    if (bytes % 4 != 0) std::memcpy(to, row + bytes / 4 * 4, bytes % 4);
  }
}

Product product_for(std::span<const int8_t> packed, const Kernels& kernels) {
  return kernels.has_dot_product || is_pair_safe(packed) ? fastest_product(kernels)
                                                         : Product::AnyBytes;
}

Tensor in_window_order(const ConvLayer& layer) {
  const int64_t depth = layer.depth();
  const int64_t row = round_up(depth, 4);
  Tensor rows(DType::I8, {layer.outputs(), row});
  for (int64_t byte = 0; byte < depth; ++byte) {
    const std::byte* const from = layer.weight.data() + weight_index(layer, byte);
    for (int64_t c = 0; c < layer.outputs(); ++c) rows.data()[c * row + byte] = from[c * depth];
  }
  return rows;
}

WindowWeights::WindowWeights(const ConvLayer& layer, const Kernels& kernels, WeightPool& pool)
    : words(ceil_div(layer.depth(), 4)) {
  const int64_t size = round_up(layer.outputs(), kernels.lanes) * words * 4;
  bytes = pool.take(size);
  pack_rows(in_window_order(layer), kernels, bytes.get());
  product = product_for({as<int8_t>(bytes.get()), static_cast<size_t>(size)}, kernels);
}

double cost_of_reading(double bytes, const Kernels& kernels) {
  // For each lane, at the speed without a dot product. Zen 5 was measured to need less.
  const bool is_zen5 =
      kernels.has_wide_dot_product() && kernels.has_spare_adders && !kernels.halves_vectors;
  const double byte_from_memory = is_zen5 ? 0.53 : 0.75;
  // Costs are in multiplications, and fewer of those fit in the time if a vector takes two steps.
  const int64_t lanes = kernels.halves_vectors ? kernels.lanes / 2 : kernels.lanes;
  return bytes * byte_from_memory * static_cast<double>(lanes) * (kernels.has_dot_product ? 2 : 1);
}

ChannelTerms::ChannelTerms(const ConvLayer& layer, int32_t input_offset, int64_t slots,
                           const Kernels& kernels, const std::function<int64_t(int64_t)>& slot)
    : epilogue_(layer.epilogue),
      channels_(layer.outputs()),
      stride_(layer.stride()),
      has_residual_(layer.epilogue.has_residual()),
      shrinks_(layer.shrinks()),
      bias_(slots + 4 * kernels.lanes),
      multipliers_(bias_.size()) {
  const auto zero_point = static_cast<uint32_t>(layer.input_zero_point - input_offset);
  for (int64_t c = 0; c < layer.outputs(); ++c) {
    if (layer.is_float()) {
      bias_[slot(c)] = std::bit_cast<int32_t>(layer.bias.values<float>()[c]);
      continue;
    }
    const auto weights = layer.weight.values<int8_t>().subspan(c * layer.depth(), layer.depth());
    const uint32_t sum = zero_point ? std::accumulate(weights.begin(), weights.end(), 0U) : 0;
    bias_[slot(c)] = static_cast<int32_t>(layer.bias.values<int32_t>()[c] - zero_point * sum);
    multipliers_[slot(c)] = layer.multipliers[c];
  }
}

Destination ChannelTerms::destination(const Task& task, int64_t pixel, Range channels,
                                      int64_t slot) const {
  return {.epilogue = &epilogue_,
          .bias = &bias_[slot],
          .multipliers = &multipliers_[slot],
          .shrinks = shrinks_,
          .channels = channels.size(),
          .data = task.output + (pixel * stride_ + channels.begin) * epilogue_.element_size(),
          .stride = stride_,
          .residual =
              has_residual_ ? task.in<uint8_t>(1) + pixel * channels_ + channels.begin : nullptr,
          .residual_stride = channels_};
}

bool FinalTable::takes_from(const Epilogue& epilogue, const Kernels& kernels) {
  const std::vector<PostOp>& ops = epilogue.post_ops;
  const bool is_slow =
      kernels.has_few_registers() || (kernels.lanes == 16 && !kernels.has_byte_permute);
  return is_slow && !ops.empty() && std::holds_alternative<Table>(ops.back());
}

FinalTable::FinalTable(ConvLayer& layer, const Kernels& kernels) : kernels_(kernels) {
  if (!takes_from(layer.epilogue, kernels)) return;
  table_ = std::get<Table>(layer.epilogue.post_ops.back());
  if (kernels.has_few_registers()) smooth_ = SmoothTable::of(*table_);
  layer.epilogue.post_ops.pop_back();
}

void FinalTable::apply(const Destination& out, Range pixels) const {
  if (!table_) return;
  const int64_t together = out.channels == out.stride ? pixels.size() : 1;
  for (int64_t pixel = pixels.begin; pixel < pixels.end; pixel += together) {
    uint8_t* bytes = as<uint8_t>(out.data) + pixel * out.stride;
    const int64_t count = together * out.channels;
    smooth_ ? kernels_.look_up_smooth(bytes, count, *smooth_)
            : kernels_.look_up(bytes, 1, count, *table_, bytes, 0);
  }
}

Band::Band(const ConvLayer& layer, const Image& in)
    : window_(layer.window),
      in_(in),
      fill_(layer.input_zero_point),
      pixel_bytes_(in.channels * size_of(layer.weight.dtype())),
      row_bytes_(element_count({{in.width + 2 * window_.padding[1], pixel_bytes_}})) {
  if (element_count({{window_.reach(0), row_bytes_}}) > INT32_MAX) {
    fail("one row of its windows spans more than 2 GB; use smaller images");
  }
}

int32_t Band::offset(int64_t tap_y, int64_t tap_x, int64_t within_pixel) const {
  return static_cast<int32_t>(tap_y * window_.dilation[0] * row_bytes_ +
                              tap_x * window_.dilation[1] * pixel_bytes_ + within_pixel);
}

Split Band::split(const ConvProblem& problem) const {
  constexpr int64_t kBytes = 96 << 10;
  const int64_t rows = std::max<int64_t>(kBytes / (window_.stride[0] * row_bytes_), 4);
  const Image& out = problem.out;
  return {out.height, balance(ceil_div(out.height, rows), out.batch, problem.threads)};
}

void Band::copy(const std::byte* images, int64_t image, Range out_rows, std::byte* to) const {
  const int64_t margin = window_.padding[1] * pixel_bytes_;
  const int64_t inner = row_bytes_ - 2 * margin;
  const int64_t top = out_rows.begin * window_.stride[0] - window_.padding[0];
  for (int64_t y = top; y < top + in_rows(out_rows.size()); ++y, to += row_bytes_) {
    if (y < 0 || y >= in_.height) {
      std::memset(to, fill_, row_bytes_);
      continue;
    }
    std::memset(to, fill_, margin);
    std::memcpy(to + margin, images + (image * in_.height + y) * inner, inner);
    std::memset(to + margin + inner, fill_, margin);
  }
}

bool splits_channels(const ConvLayer& layer, int64_t weight_bytes, const ConvProblem& problem) {
  const auto& [in, out, threads] = problem;
  // All threads read whichever of the input and the weights is smaller. But two that split a
  // pointwise layer's pixels also find their inputs, and leave their results, in their own caches.
  // That is worth reading larger weights twice.
  const bool keeps_pixels =
      is_pointwise(layer.window) && threads == 2 && weight_bytes <= 4 * (in.size() + out.size());
  return weight_bytes > in.size() && layer.groups == 1 && !keeps_pixels;
}

int64_t balance(int64_t count, int64_t repeats, int64_t threads) {
  if (count * repeats >= 8 * threads) return count;
  return round_up(count, threads / std::gcd(repeats, threads));
}

}  // namespace qatc::runtime
