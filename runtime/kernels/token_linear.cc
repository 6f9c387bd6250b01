#include "runtime/kernels/token_linear.h"

#include <numeric>

#include "runtime/kernels/conv_parts.h"

namespace qatc::runtime {
namespace {

/// The scalar reference, whose blocks are one channel wide.
void multiply_by_definition(const GemmArgs& args, const Kernels& kernels) {
  const Destination& out = args.out;
  const TokenTerms& terms = *out.tokens;
  for (int64_t token = 0; token < args.regions[0].columns; ++token) {
    const uint8_t* bytes = as<uint8_t>(args.input) + token * args.column_step;
    for (int64_t c = 0; c < out.channels; ++c) {
      const int8_t* weights = as<int8_t>(args.weights) + c * 4 * args.words;
      const uint32_t sum = std::inner_product(bytes, bytes + 4 * args.words, weights, 0U);
      float x = out.epilogue->interval.clamp(terms.scale_of(token).result(
          sum, terms.weight_sums[c], out.multipliers[c], terms.bias[c]));
      if (terms.function) kernels.map(*terms.function, &x, 1, &x);
      const int64_t at = token * out.stride + c;
      as<float>(out.data)[at] = terms.residual ? x + terms.residual[at] : x;
    }
  }
}

}  // namespace

PackedTokenLayer::PackedTokenLayer(const TokenLayer& layer, const Kernels& kernels,
                                   WeightPool& pool)
    : kernels_(kernels),
      outputs_(layer.weight.shape()[0]),
      inputs_(layer.weight.shape()[1]),
      words_(ceil_div(inputs_, 4)),
      epilogue_{.kind = Epilogue::Kind::Float, .interval = layer.interval},
      function_(layer.function),
      has_residual_(layer.has_residual),
      weights_(
          pool.take(weight_bytes() + (kernels.has_tiles ? kTileWords * kernels.block * 4 : 0))),
      weight_sums_(outputs_ + 4 * kernels.lanes),
      starts_(weight_sums_.size()),
      scales_(layer.scales),
      bias_(layer.bias) {
  if (inputs_ > INT32_MAX / 2) fail("one of its tokens has more than 2^30 values");
  scales_.resize(weight_sums_.size());
  bias_.resize(weight_sums_.size());
  pack(layer.weight);
  product_ =
      product_for({as<int8_t>(weights_.get()), static_cast<size_t>(weight_bytes())}, kernels);
}

int64_t PackedTokenLayer::weight_bytes() const {
  return round_up(outputs_, std::max<int64_t>(kernels_.lanes, 1)) * words_ * 4;
}

void PackedTokenLayer::pack(const Tensor& weight) {
  for (int64_t c = 0; c < outputs_; ++c) {
    const int8_t* row = as<int8_t>(weight.data()) + c * inputs_;
    const int64_t block = c / kernels_.block * kernels_.block;
    const int64_t word_bytes = 4 * kernels_.block_width(block, outputs_);
    std::byte* to = weights_.get() + (block * words_ + c - block) * 4;
    for (int64_t i = 0; i + 4 <= inputs_; i += 4, to += word_bytes) std::memcpy(to, row + i, 4);
    if (inputs_ % 4 != 0) std::memcpy(to, row + inputs_ / 4 * 4, inputs_ % 4);
    const uint32_t sum = std::accumulate(row, row + inputs_, 0U);
    weight_sums_[c] = static_cast<int32_t>(sum);
    starts_[c] = static_cast<int32_t>(sum * kernels_.input_offset);
  }
}

Job PackedTokenLayer::plan(int64_t tokens, int64_t threads) const {
  // A band of tokens stays in the second-level cache while the weights pass by, but is never so
  // short that it waits for them. Threads share whichever of the two is smaller.
  constexpr int64_t kBandBytes = 192 << 10;
  constexpr int64_t kLeastTokens = 128;
  const int64_t longest = std::max(kBandBytes / token_bytes(inputs_), kLeastTokens);
  const Split channels(outputs_, outputs_ > tokens ? threads : 1, kCacheLine);
  const Split bands(tokens, balance(ceil_div(tokens, longest), channels.parts(), threads));
  return {widens(product_, kernels_) ? "per_token_widening" : "per_token",
          bands.parts() * channels.parts(),
          kernels_.has_tiles ? panel_bytes(words_) : 0,
          [=, this](const Task& task) {
            run(task, bands[task.index / channels.parts()],
                channels[task.index % channels.parts()]);
          },
          {product_, tokens * outputs_ * words_ * 4}};
}

void PackedTokenLayer::run(const Task& task, Range tokens, Range channels) const {
  const std::byte* rows = task.inputs[0] + tokens.begin * token_bytes(inputs_);
  const int64_t first = tokens.begin * outputs_ + channels.begin;
  const TokenTerms terms{.scales = {rows + token_scale_offset(inputs_), token_bytes(inputs_)},
                         .weight_sums = &weight_sums_[channels.begin],
                         .bias = &bias_[channels.begin],
                         .function = function_,
                         .residual = has_residual_ ? task.in<float>(1) + first : nullptr};
  const Segment segment{0, 0, static_cast<int32_t>(words_)};
  const Region region{0, 0, 1, tokens.size(), {&segment, 1}, words_};
  const GemmArgs args{.product = product_,
                      .input = rows,
                      .regions = {&region, 1},
                      .column_step = token_bytes(inputs_),
                      .words = words_,
                      .weights = weights_.get() + channels.begin * words_ * 4,
                      .out = {.epilogue = &epilogue_,
                              .bias = &starts_[channels.begin],
                              .multipliers = &scales_[channels.begin],
                              .channels = channels.size(),
                              .data = task.output + 4 * first,
                              .stride = outputs_,
                              .tokens = &terms},
                      .panel = task.scratch};
  kernels_.gemm ? kernels_.gemm(args) : multiply_by_definition(args, kernels_);
}

}  // namespace qatc::runtime
