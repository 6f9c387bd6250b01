// What an attention kernel is given: one head, and a thread's scratch.
#pragma once

#include "runtime/base/tokens.h"
#include "runtime/kernels/rows.h"
#include "runtime/kernels/scratch_arrays.h"

namespace qatc::runtime {

struct AttentionArgs {
  Rows<const float> query, key, value;
  Rows<const float> bias;   ///< May be null.
  bool bias_is_one_column;  ///< Or else it has one for each key.
  Rows<float> result;
  int64_t first_query, end_query;  ///< Those that this call computes.
  int64_t keys, depth, value_depth;
  float scale;
  bool causal;
  bool is_paired;      ///< Whether it mixes the values as PairedShorts.
  std::byte* scratch;  ///< For an AttentionScratch.

  int64_t keys_seen_by(int64_t index) const { return causal ? std::min(index + 1, keys) : keys; }
};

/// The scratch, cut into arrays that have room for the whole vectors of any instruction set. Each
/// is linear in the number of keys.
class AttentionScratch : public ScratchArrays {
 public:
  static constexpr int64_t kMostLanes = 16;
  static constexpr int64_t kMostQueries = 8;       ///< Whose scores exist at one time.
  static constexpr int64_t kLeastPairedKeys = 16;  ///< Between two corrections of the values.

  AttentionScratch(int64_t key_count, int64_t depth, int64_t value_depth, std::byte* memory)
      : ScratchArrays(memory) {
    const int64_t key_slots = round_up(key_count, 2 * kMostLanes);
    const int64_t channel_slots = round_up(value_depth, 2 * kMostLanes);
    take(transposed, round_up(depth, kMostLanes) * kMostLanes);
    take(queries, ceil_div(depth, 4) * kMostLanes);
    take(keys, ceil_div(depth, 4) * key_slots);
    take(key_scales, key_slots);
    take(key_sums, key_slots);
    take(values, key_slots / 2 * channel_slots);
    take(value_scales, channel_slots);
    take(value_corrections, key_slots / kLeastPairedKeys * channel_slots);
    take(scores, kMostQueries * key_slots);
    take(weights, kMostQueries * std::min(key_slots, AttentionWeight::kKeysInSum));
    take(mixed, kMostQueries * channel_slots);
  }

  float *transposed, *key_scales, *value_scales, *scores, *mixed;
  int32_t *queries, *keys, *key_sums, *values, *value_corrections;
  int16_t* weights;
};

}  // namespace qatc::runtime
