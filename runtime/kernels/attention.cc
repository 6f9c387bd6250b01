#include "runtime/kernels/attention.h"

#include "runtime/kernels/attention_loops.h"
#include "runtime/kernels/conv_parts.h"
#include "runtime/kernels/row_product.h"

namespace qatc::runtime {
namespace {

using loops::kWidestBlock;

/// A whole number of register tiles, and of rows of matrix tiles.
constexpr int64_t kQueriesInTile = 24;

/// A thread's scratch, cut into arrays. Each has room for the whole blocks that the kernels touch.
class Workspace {
 public:
  /// Without memory, it only counts the bytes.
  Workspace(const Attention& a, std::byte* memory)
      : key_words(ceil_div(a.depth, 4)),
        value_words(ceil_div(a.keys, 2)),
        // An odd number of cache lines apart, the rows do not compete for the sets of the cache.
        row_length(round_up(a.keys, kWidestBlock) + kWidestBlock / 2),
        memory_(memory) {
    const int64_t key_slots = round_up(a.keys, kWidestBlock) + kWidestBlock;
    const int64_t channel_slots = round_up(a.value_depth, kWidestBlock) + kWidestBlock;
    take(transposed_keys, 4 * key_words * kWidestBlock);
    take(keys, key_slots * key_words + kTileWords * kWidestBlock);
    take(key_scales, key_slots);
    take(key_sums, key_slots);
    take(key_starts, key_slots);
    take(values, round_up(a.value_depth, kWidestBlock) * value_words);
    take(value_scales, channel_slots);
    take(zeros, zero_count = std::max(key_slots, channel_slots));
    take(queries, kQueriesInTile * token_bytes(a.depth));
    take(scores, kQueriesInTile * row_length);
    take(weights, kQueriesInTile * row_length);
    take(bias_row, a.bias_is_one_column ? a.keys : 0);
    take(sums, kQueriesInTile * a.value_depth);
    take(partial_sums, kQueriesInTile * a.value_depth);
    take(panel, panel_bytes(key_words));
  }

  int64_t bytes() const { return used_; }

  int64_t key_words, value_words;
  int64_t row_length;  ///< Of the scores and the weights.
  int64_t zero_count;
  float *transposed_keys, *key_scales, *value_scales, *scores, *bias_row, *sums, *partial_sums;
  uint32_t *keys, *values;
  int32_t *key_sums, *key_starts;
  int32_t* zeros;
  uint8_t* queries;
  int16_t* weights;
  std::byte* panel;

 private:
  template <class T>
  void take(T*& array, int64_t count) {
    array = memory_ ? as<T>(memory_ + used_) : nullptr;
    used_ += round_up(count * int64_t{sizeof(T)}, kCacheLine);
  }

  std::byte* memory_;
  int64_t used_ = 0;
};

/// Some queries of one head.
class Head {
 public:
  Head(const Attention& attention, int64_t index, const Task& task, const Kernels& kernels)
      : a_(attention), index_(index), task_(task), kernels_(kernels), work_(a_, task.scratch) {}

  void run(Range queries) {
    std::fill_n(work_.zeros, work_.zero_count, 0);
    pack_keys();
    pack_values();
    for (int64_t first = queries.begin; first < queries.end; first += kQueriesInTile) {
      const Range tile{first, std::min(first + kQueriesInTile, queries.end)};
      // Causal queries skip the blocks of keys that come after them all.
      const int64_t keys =
          a_.causal ? std::min(round_up(tile.end, kWidestBlock), a_.keys) : a_.keys;
      float totals[kQueriesInTile];
      find_scores(tile, keys);
      find_weights(tile, keys, totals);
      mix_values(tile, keys, totals);
    }
  }

 private:
  const float* row(size_t operand, const Matrices& matrices, int64_t index) const {
    return task_.in<float>(operand) + matrices.place(index_, index);
  }

  void pack_keys() const {
    const float scale = task_.in<float>(3)[a_.scale_at];
    const int64_t depth = 4 * work_.key_words;
    for (int64_t first = 0; first < a_.keys; first += kernels_.block) {
      const int64_t width = kernels_.block_width(first, a_.keys);
      const int64_t count = std::min(width, a_.keys - first);
      if (count < width || a_.depth < depth)
        std::fill_n(work_.transposed_keys, depth * width, 0.0F);
      kernels_.transpose(row(1, a_.key, first), count, a_.depth, a_.key.row_stride,
                         work_.transposed_keys, width);
      kernels_.pack_keys(work_.transposed_keys, depth, width, work_.keys + first * work_.key_words,
                         work_.key_scales + first, work_.key_sums + first);
    }
    for (int64_t k = 0; k < a_.keys; ++k) {
      work_.key_scales[k] *= scale;
      work_.key_starts[k] =
          static_cast<int32_t>(static_cast<uint32_t>(work_.key_sums[k]) * kernels_.input_offset);
    }
  }

  void pack_values() const {
    for (int64_t first = 0; first < a_.value_depth; first += kernels_.block) {
      const int64_t width = kernels_.block_width(first, a_.value_depth);
      const int64_t count = std::min(width, a_.value_depth - first);
      const float* rows = row(2, a_.value, 0) + first;
      float* scales = work_.value_scales + first;
      kernels_.find_value_scales(rows, a_.keys, a_.value.row_stride, count, scales);
      kernels_.pack_values(rows, a_.keys, a_.value.row_stride, count, scales, width,
                           work_.values + first * work_.value_words);
    }
  }

  /// It is a linear layer on the queries, whose weights are the keys.
  void find_scores(Range tile, int64_t keys) const {
    const int64_t row_bytes = token_bytes(a_.depth);
    for (int64_t q = 0; q < tile.size(); ++q)
      kernels_.quantize_token(row(0, a_.query, tile.begin + q), nullptr, a_.depth, UINT8_MAX,
                              work_.queries + q * row_bytes);
    const auto* rows = reinterpret_cast<const std::byte*>(work_.queries);
    const TokenTerms terms{.scales = rows + token_scale_offset(a_.depth),
                           .scale_stride = row_bytes,
                           .weight_sums = work_.key_sums,
                           .bias = reinterpret_cast<const float*>(work_.zeros)};
    multiply_rows({.product = Product::PairSafeBytes,
                   .rows = rows,
                   .count = tile.size(),
                   .row_bytes = row_bytes,
                   .used = {0, work_.key_words},
                   .words = work_.key_words,
                   .weights = reinterpret_cast<const std::byte*>(work_.keys),
                   .out = {.epilogue = &to_float_,
                           .bias = work_.key_starts,
                           .multipliers = work_.key_scales,
                           // The last block is written whole, which is quicker.
                           .channels = round_up(keys, std::max<int64_t>(kernels_.lanes, 1)),
                           .data = reinterpret_cast<std::byte*>(work_.scores),
                           .stride = work_.row_length,
                           .tokens = &terms},
                   .panel = work_.panel},
                  kernels_);
  }

  void find_weights(Range tile, int64_t keys, float* totals) const {
    for (int64_t q = 0; q < tile.size(); ++q) {
      const int64_t seen = a_.causal ? std::min(tile.begin + q + 1, keys) : keys;
      const float* bias = a_.bias ? row(4, *a_.bias, tile.begin + q) : nullptr;
      if (bias && a_.bias_is_one_column) {
        std::fill_n(work_.bias_row, seen, *bias);
        bias = work_.bias_row;
      }
      int16_t* weights = work_.weights + q * work_.row_length;
      totals[q] =
          kernels_.attention_weights(work_.scores + q * work_.row_length, bias, seen, weights);
      std::fill(weights + seen, weights + round_up(keys, 2), 0);
    }
  }

  void mix_values(Range tile, int64_t keys, const float* totals) const {
    constexpr int64_t kWords = AttentionWeight::kKeysInSum / 2;
    const int64_t channels = a_.value_depth;
    const int64_t words = ceil_div(keys, 2);
    const Binary plus{Binary::Kind::Add};
    for (int64_t first = 0; first < words; first += kWords) {
      float* to = first == 0 ? work_.sums : work_.partial_sums;
      multiply_rows({.product = Product::Shorts,
                     .rows = reinterpret_cast<const std::byte*>(work_.weights),
                     .count = tile.size(),
                     .row_bytes = 2 * work_.row_length,
                     .used = {first, std::min(first + kWords, words)},
                     .words = work_.value_words,
                     .weights = reinterpret_cast<const std::byte*>(work_.values),
                     .out = {.epilogue = &to_float_,
                             .bias = work_.zeros,
                             .multipliers = work_.value_scales,
                             .channels = channels,
                             .data = reinterpret_cast<std::byte*>(to),
                             .stride = channels}},
                    kernels_);
      if (first > 0)
        kernels_.combine(plus, {work_.sums, 1}, {to, 1}, tile.size() * channels, work_.sums);
    }
    for (int64_t q = 0; q < tile.size(); ++q) {
      kernels_.map({Unary::Kind::Line, totals[q] == 0 ? 0 : 1 / totals[q]},
                   work_.sums + q * channels, channels,
                   task_.out<float>() + a_.result.place(index_, tile.begin + q));
    }
  }

  const Attention& a_;
  int64_t index_;
  const Task& task_;
  const Kernels& kernels_;
  Workspace work_;
  Epilogue to_float_{.kind = Epilogue::Kind::Float};
};

}  // namespace

Job plan_attention(Attention attention, const Kernels& kernels, int64_t threads) {
  QATC_ASSERT(kernels.block <= kWidestBlock);
  if (std::max(attention.keys, attention.depth) > INT32_MAX / 8)
    fail("its keys are too many or too long; use a shorter input");
  const Split queries(attention.queries, balance(1, attention.heads(), threads), kQueriesInTile);
  const int64_t tasks = attention.heads() * queries.parts();
  const int64_t scratch = Workspace(attention, nullptr).bytes();
  // A product of bytes counts as half a product of int16, which it is with a dot product.
  const int64_t products = attention.heads() * attention.queries * attention.keys *
                           (attention.depth / 2 + attention.value_depth) /
                           (attention.causal ? 2 : 1);
  return {"attention",
          tasks,
          scratch,
          [queries, &kernels, attention = std::move(attention)](const Task& task) {
            Head(attention, task.index / queries.parts(), task, kernels)
                .run(queries[task.index % queries.parts()]);
          },
          {Product::Shorts, products}};
}

}  // namespace qatc::runtime
