#include "passes/position_tests.h"

#include <llvm/ADT/Sequence.h>

#include "passes/fixed_number.h"

namespace qatc::passes {
namespace {

using ir::Node;
using ir::Op;

/// Integers that rise evenly: `start`, plus a slope times the position along each of some axes.
struct Ramp {
  /// The axis counts from the end, as in a broadcast. Its length tells whose position it is.
  using Axis = std::pair<int64_t, Extent>;

  double start = 0;
  std::map<Axis, double> slopes;

  Ramp plus(double factor, const Ramp& other) && {
    start += factor * other.start;
    for (const auto& [axis, slope] : other.slopes) slopes[axis] += factor * slope;
    return std::move(*this);
  }
};

class RampFinder {
 public:
  explicit RampFinder(const SymbolicShapes& shapes) : shapes_(shapes) {}

  std::optional<Ramp> of(const Node& node) {
    // Positions take a few steps to make, and a longer search may meet each node many times.
    constexpr int kMostSteps = 64;
    if (node.type().dtype != DType::I64 || ++steps_ > kMostSteps) return std::nullopt;
    if (const auto number = fixed_number(node)) return Ramp{*number};
    if (node.is(Op::Arange)) return of_range(node);
    if (node.is(Op::Reshape)) return of_reshape(node);
    if (!node.is(Op::Binary) || node.activation() != Activation::None) return std::nullopt;
    const ops::Binary function = node.get(&attrs::Binary::function);
    std::optional<Ramp> a = of(node.input());
    const std::optional<Ramp> b = of(*node.operand(1));
    if (a && b && function == ops::Binary::Add) return std::move(*a).plus(1, *b);
    if (a && b && function == ops::Binary::Mul && b->slopes.empty())
      return Ramp().plus(b->start, *a);
    return std::nullopt;
  }

 private:
  std::optional<Ramp> of_range(const Node& range) const {
    const auto start = fixed_number(range.input());
    const auto step = fixed_number(*range.operand(2));
    if (!start || !step) return std::nullopt;
    return Ramp{*start, {{{-1, shapes_.of(range).front()}, *step}}};
  }

  std::optional<Ramp> of_reshape(const Node& reshape) {
    std::optional<Ramp> before = of(reshape.input());
    if (!before) return std::nullopt;
    Ramp after{before->start};
    const int64_t rank = reshape.type().rank();
    for (const int64_t axis : llvm::seq(rank)) {
      const auto kept = shapes_.parallel_axes(reshape, axis);
      if (!kept) continue;
      const Extent length = shapes_.of(reshape)[axis];
      const int64_t from = kept->front().axis - reshape.input().type().rank();
      if (const auto moved = before->slopes.extract({from, length}))
        after.slopes[{axis - rank, length}] = moved.mapped();
    }
    return before->slopes.empty() ? std::optional(after) : std::nullopt;
  }

  const SymbolicShapes& shapes_;
  int steps_ = 0;
};

/// The same values in the region, by positions that are free to be any from 0 on.
Ramp within(const ScoreRegion& region, Ramp ramp) {
  using enum ScoreRegion::Keys;
  double& by_query = ramp.slopes[{-2, region.query_count}];
  double& by_key = ramp.slopes[{-1, region.key_count}];
  // The query is the key and some more, or the key is the query, one, and some more.
  if (region.keys == UpToQuery) by_key += by_query;
  if (region.keys == AfterQuery) {
    by_query += by_key;
    ramp.start += by_key;
  }
  return ramp;
}

std::optional<bool> compared_with_zero(ops::Comparison function, double difference) {
  using enum ops::Comparison;
  if (function == Lt || function == Ge) return (difference < 0) == (function == Lt);
  if (function == Gt || function == Le) return (difference > 0) == (function == Gt);
  return std::nullopt;
}

}  // namespace

std::optional<bool> outcome_in(const ScoreRegion& region, const Node& node,
                               const SymbolicShapes& shapes) {
  if (!node.is(Op::Compare)) return std::nullopt;
  RampFinder ramps(shapes);
  std::optional<Ramp> left = ramps.of(node.input());
  const std::optional<Ramp> right = ramps.of(*node.operand(1));
  if (!left || !right) return std::nullopt;
  const Ramp difference = within(region, std::move(*left).plus(-1, *right));
  double least = difference.start;
  double most = difference.start;
  for (const double slope : llvm::make_second_range(difference.slopes)) {
    if (slope < 0) least = -HUGE_VAL;
    if (slope > 0) most = HUGE_VAL;
  }
  const ops::Comparison function = node.get(&attrs::Compare::function);
  const std::optional<bool> outcome = compared_with_zero(function, least);
  return outcome == compared_with_zero(function, most) ? outcome : std::nullopt;
}

}  // namespace qatc::passes
