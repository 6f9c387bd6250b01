#include "qatc/tuning/statistics.h"

#include "compiler/eval/math.h"
#include "passes/weight_scales.h"
#include "qatc/tuning/fit_weights.h"
#include "tests/qatc/tuning/folded.h"

namespace qatc::test {
namespace {

using namespace math;
using tuning::Moments;
using tuning::Statistics;

constexpr Statistics::Detail kDetail{.block_depth = 20, .places = 512};

ir::Graph layer_of(const Shape& weight) {
  return graph_of(sformat(R"(%x = input() {{name="x"}} : float32[?,{},?,?]
      %w = constant() : float32{}
      %y = conv2d(%x, %w)
      output(%y))",
                          weight[1], to_string(weight)));
}

TEST_CASE("blocks cover a layer's weights, and part no pair") {
  Random random(1);
  for (int i = 0; i < 100; ++i) {
    const Shape weight{2, random.integer(1, 30), random.integer(1, 3), random.integer(1, 3)};
    const int64_t depth = element_count(weight) / 2;
    Moments moments(find(layer_of(weight), "conv2d"), random.integer(1, 60));
    moments.add(random.normal({1, 3, depth}));
    std::vector<size_t> block_of;
    for (size_t block = 0; block < moments.block_count(); ++block) {
      REQUIRE(moments.block(block).first == std::ssize(block_of));
      block_of.resize(block_of.size() + moments.block(block).depth, block);
    }
    REQUIRE(std::ssize(block_of) == depth);
    for (const auto [a, b] : passes::weight_pairs(weight)) REQUIRE(block_of[a] == block_of[b]);
  }
}

TEST_CASE("moments that come in parts are the covariance, even around a large mean") {
  const Tensor rows = Random(2).normal({300, 6}) + Tensor::of<float>({}, {1000});
  const std::vector<float> factors = {1, 2, 3, 4, 5, 6};
  Moments moments(find(layer_of({2, 6, 1, 1}), "conv2d"), 6);
  for (const int64_t first : {0, 100, 200})
    moments.add(rows.rows(first, first + 100).reshaped({1, 100, 6}));
  const Moments before = moments;
  moments.rescale(factors);
  const auto covariance = [](const Tensor& all) {
    const Array centred = all.cast(DType::F64) - mean(all.cast(DType::F64), 0);
    return (matmul(transposed(centred), centred) / 300)
        .dense()
        .cast(DType::F32)
        .reshaped({1, 6, 6});
  };
  CHECK(sqnr(covariance(rows), before.block(0).covariance) > 60);
  CHECK(sqnr(covariance(rows / Tensor::of({6}, factors)), moments.block(0).covariance) > 60);
}

TEST_CASE("statistics that are moved to other settings fit the same weights as new ones") {
  const Tensor samples = Random(3).normal({16, 4, 9, 9});
  const QConfigMapping fewer =
      QConfigMapping().set_module_name("block.conv1", {.keep_float = true});
  ir::Graph all = folded(kResidualNet), some = folded(kResidualNet, fewer);
  const measure::Batches batches = batches_of(all, samples);
  const Statistics own = Statistics::of(some, batches, kDetail);
  const auto moved = Statistics::of(all, batches, kDetail).moved(all, some);
  REQUIRE(moved);
  const auto fitted = [&](const Statistics& statistics) {
    return fit_weights(some, statistics, tuning::Search::NearestPlane);
  };
  CHECK(closeness(fitted(own), fitted(moved.value())) == INFINITY);
  CHECK(!own.moved(some, all));
}

TEST_CASE("the expected range leaves more room after a heavy tail") {
  const auto room = [](std::initializer_list<float> sizes) {
    tuning::Peaks peaks(std::nullopt);
    for (const float size : sizes) peaks.add_batch(Tensor::of<float>({1}, {size}));
    return peaks.expected().high / peaks.seen().high;
  };
  CHECK(room({9, 9, 9, 9, 9}) == 1);
  CHECK(room({1, 2, 3, 5, 9}) > 1.3);
}

}  // namespace
}  // namespace qatc::test
