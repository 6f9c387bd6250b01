// Attention in integers, equations (17) to (20). The scores exist for one tile of queries at a
// time, so its memory is linear in the number of keys.
#pragma once

#include "runtime/kernels/job.h"

namespace qatc::runtime {

struct Attention {
  int64_t queries, keys, depth, value_depth;
  bool causal = false;
  Matrices query, key, value, result;  ///< One for each head of each sample.
  int64_t scale_at = 0;                ///< In its input.
  /// Its rows have a number for each key, or else one for all.
  std::optional<Matrices> bias;
  bool bias_is_one_column = false;

  int64_t heads() const { return std::ssize(result.starts); }
};

/// The job's inputs are the query, the key, the value, the scale, and the bias if there is one.
Job plan_attention(Attention attention, const Kernels& kernels, int64_t threads);

}  // namespace qatc::runtime
