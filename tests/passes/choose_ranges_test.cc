#include "passes/histogram.h"
#include "tests/support/graphs.h"

namespace qatc::test {
namespace {

using passes::Histogram;

/// Counts values below 16 in size, of which `extreme` is the largest.
Histogram histogram_of(const Tensor& values, float extreme) {
  std::vector<int64_t> counts(Histogram::kBins);
  const auto count = [&](float x) {
    ++counts[static_cast<size_t>((x + 16) / 32 * Histogram::kBins)];
  };
  std::ranges::for_each(values.values<float>(), count);
  count(extreme);
  return {{std::ranges::min(values.values<float>()), extreme}, counts};
}

TEST_CASE("the least-error range clips an outlier, and harder with fewer bits") {
  const Histogram histogram = histogram_of(Random(1).normal({1'000'000}), 15);
  const Interval four = histogram.least_error({4});
  CHECK(histogram.least_error({8}).high < 9);
  CHECK(
      (four.high > 2.1F && four.high < 3 && four.low < -2.1F && four.low > -3));  // In theory, 2.5.
}

TEST_CASE("the least-error range keeps all of a uniform distribution") {
  CHECK(histogram_of(Random(1).uniform({100'000}, 0, 10), 10).least_error({8}).high == 10);
}

TEST_CASE("a percentile range leaves out its share at each end") {
  const Interval range = histogram_of(Random(1).uniform({100'000}, -10, 10), 10).percentile(99);
  CHECK(std::abs(range.low + 9.8F) < 0.03F);
  CHECK(std::abs(range.high - 9.8F) < 0.03F);
}

TEST_CASE("choose-ranges turns observers into roundings") {
  const ir::Graph graph = graph_of(kResidualNet);
  const ir::Graph result = after(calibrated(graph), "choose-ranges");
  CHECK(find(result, "fake_quant", 4).operands().size() == 2);
  CHECK(closeness(graph, result) > 35);
  CHECK(closeness(graph, result) < 70);
}

TEST_CASE("a range that has seen no data, or NaN, is refused") {
  CHECK_ERROR(after(graph_of(kResidualNet), "insert-observers,choose-ranges"),
              "seen no data. Calibrate");
  CHECK_ERROR(after(graph_of(R"(%x = input() {name="x"} : float32[2]
                                %r = constant() {value=float32[2](nan, nan)}
                                %y = fake_quant(%x, %r) {bits=8}
                                output(%y))"),
                    "choose-ranges"),
              "NaN");
}

}  // namespace
}  // namespace qatc::test
