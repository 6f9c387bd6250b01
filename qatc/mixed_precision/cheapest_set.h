#pragma once

#include <functional>
#include <optional>
#include <set>
#include <span>

namespace qatc::mixed_precision {

struct Candidate {
  double gain;  ///< A guess at how much it helps.
  double cost;
};

using Choice = std::set<size_t>;

/// A cheap set of candidates that `suffices`, or nothing if not even all of them do. No set is
/// tried twice. To be sure of the cheapest, one would have to try them all; this one has no member
/// to spare, and no likely candidate that is cheaper suffices on its own.
std::optional<Choice> cheapest_set(std::span<const Candidate> candidates,
                                   const std::function<bool(const Choice&)>& suffices);

}  // namespace qatc::mixed_precision
