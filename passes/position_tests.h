// Masks are made of comparisons of positions, such as `arange(keys) <= arange(queries)[:, None]`.
#pragma once

#include "passes/symbolic_shapes.h"

namespace qatc::passes {

/// Some of the scores of one attention.
struct ScoreRegion {
  enum class Keys : uint8_t { All, UpToQuery, AfterQuery };

  Extent query_count, key_count;
  Keys keys;

  auto operator<=>(const ScoreRegion&) const = default;
};

/// What a comparison of positions gives in the whole region, once it is broadcast to the scores.
/// Nothing if that varies, or if `node` is no such comparison.
std::optional<bool> outcome_in(const ScoreRegion& region, const ir::Node& node,
                               const SymbolicShapes& shapes);

}  // namespace qatc::passes
