// Attention by its definition, equations (17) to (20).
#include "runtime/kernels/reference.h"

namespace qatc::runtime::reference {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

int32_t rounded(float x, float scale) {
  return std::isnan(scale) ? 0 : static_cast<int32_t>(std::nearbyint(x * (1 / scale)));
}

void find_scales(const AttentionArgs& a, const AttentionScratch& scratch) {
  for (int64_t k = 0; k < a.keys; ++k) {
    float largest = 0;
    for (int64_t i = 0; i < a.depth; ++i) {
      largest = formula::max(std::abs(a.key[k][i]), largest);
      if (i % 2 == 1) largest = formula::max(std::abs(a.key[k][i - 1] + a.key[k][i]), largest);
    }
    scratch.key_scales[k] = symmetric_scale(largest);
  }
  for (int64_t c = 0; c < a.value_depth; ++c) {
    float largest = 0;
    for (int64_t k = 0; k < a.keys; ++k) largest = formula::max(std::abs(a.value[k][c]), largest);
    scratch.value_scales[c] = symmetric_scale(largest);
  }
}

/// Returns the largest.
float find_scores(const AttentionArgs& a, int64_t query, const AttentionScratch& scratch) {
  const TokenScale token = token_scale_of(a.query[query], nullptr, a.depth, UINT8_MAX);
  float most = -kInfinity;
  for (int64_t k = 0; k < a.keys_seen_by(query); ++k) {
    uint32_t sum = 0;
    for (int64_t i = 0; i < a.depth; ++i) {
      sum += (token.narrow(a.query[query][i], UINT8_MAX) - token.zero_point) *
             rounded(a.key[k][i], scratch.key_scales[k]);
    }
    const float bias = a.bias.first ? a.bias[query][a.bias_is_one_column ? 0 : k] : 0;
    scratch.scores[k] = token.result(sum, 0, scratch.key_scales[k] * a.scale, bias);
    most = formula::max(scratch.scores[k], most);
  }
  return most;
}

void mix_values(const AttentionArgs& a, int64_t query, float most,
                const AttentionScratch& scratch) {
  constexpr int64_t kInSum = AttentionWeight::kKeysInSum;
  const int64_t keys = std::isfinite(most) ? a.keys_seen_by(query) : 0;
  float* const out = a.result[query];
  float total = 0;
  std::fill_n(out, a.value_depth, 0.0F);
  for (int64_t first = 0; first < keys; first += kInSum) {
    const int64_t count = std::min(kInSum, keys - first);
    int32_t weight_sum = 0;
    for (int64_t k = 0; k < count; ++k)
      weight_sum += scratch.weights[k] = AttentionWeight::of(scratch.scores[first + k], most);
    total += static_cast<float>(weight_sum);
    for (int64_t c = 0; c < a.value_depth; ++c) {
      int32_t sum = 0;
      for (int64_t k = 0; k < count; ++k)
        sum += scratch.weights[k] * rounded(a.value[first + k][c], scratch.value_scales[c]);
      out[c] += static_cast<float>(sum);
    }
  }
  for (int64_t c = 0; c < a.value_depth; ++c)
    out[c] = out[c] * scratch.value_scales[c] * AttentionWeight::inverse_of(total, most);
}

}  // namespace

void attend(const AttentionArgs& args) {
  const AttentionScratch scratch(args.keys, args.depth, args.value_depth, args.scratch);
  find_scales(args, scratch);
  for (int64_t query = args.first_query; query < args.end_query; ++query)
    mix_values(args, query, find_scores(args, query, scratch), scratch);
}

}  // namespace qatc::runtime::reference
