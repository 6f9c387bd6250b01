// Each step, on a graph with the fault that it is for.
#include <catch2/generators/catch_generators.hpp>
#include <set>

#include "compiler/ir/rounding.h"
#include "passes/channel_group.h"
#include "qatc/measure/sensitivity.h"
#include "qatc/tuning/balance.h"
#include "qatc/tuning/fit_weights.h"
#include "qatc/tuning/refit.h"
#include "qatc/tuning/search_ranges.h"
#include "tests/qatc/tuning/folded.h"

namespace qatc::test {
namespace {

using tuning::GradientStatistics;
using tuning::Search;
using tuning::Statistics;

std::string two_layers(std::string_view between) {
  return sformat(R"(%x = input() {{name="x"}} : float32[?,6,16]
      %w = constant() : float32[16,16]
      %v = constant() : float32[12,16]
      %g = constant() {{name="variance"}} : float32[16]
      %a = linear(%x, %w) at ["first"]
      %b = {}
      %y = linear(%b, %v) at ["second"]
      output(%y))",
                 between);
}

Tensor noise(uint64_t seed) { return Random(seed).normal({200, 6, 16}); }

/// Inputs that vary together, around 1.
Tensor correlated(uint64_t seed) {
  Tensor samples = noise(seed);
  const std::span<float> values = samples.values<float>();
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = i % 4 == 0 ? 1 + values[i] / 2 : values[i - 1] + values[i] / 8;
  return samples;
}

Statistics statistics_of(ir::Graph& graph, const Tensor& samples) {
  return Statistics::of(graph, batches_of(graph, samples), {.block_depth = 8, .places = 1024});
}

void search(ir::Graph& graph) {
  search_ranges(graph, GradientStatistics::of(graph, batches_of(graph, noise(1))));
}

TEST_CASE("equalizing and smoothing undo a channel that is far too large") {
  const bool normed = GENERATE(false, true);
  ir::Graph graph =
      folded(two_layers(normed ? "layer_norm(%a, %g) {axis=2, eps=1e-5}" : "relu(%a)"), kStatic);
  std::vector<float> factors(16, 1);
  factors[3] = 0.01F;
  passes::channel_groups(graph).at(0).rescale(graph, factors);
  search(graph);
  const ir::Graph before = graph.clone();

  GradientStatistics gradients = GradientStatistics::of(graph, batches_of(graph, noise(1)));
  Statistics statistics = statistics_of(graph, noise(1));
  const auto apply = [&](auto step, double of_group) {
    return step(graph, gradients, statistics, {.of_group = of_group});
  };
  CHECK(!apply(normed ? tuning::equalize : tuning::smooth, 0.1));
  CHECK(!apply(normed ? tuning::smooth : tuning::equalize, 1));
  CHECK(apply(normed ? tuning::smooth : tuning::equalize, 0.1));
  search(graph);
  CHECK(ops_of(graph) == ops_of(before));
  CHECK(noise_of(graph, before, noise(2)) < noise_of(before, before, noise(2)) / 50);
}

TEST_CASE("a range is widened for rare values that the outputs depend on") {
  const auto top_for = [](float gradient_at_outlier) {
    const Tensor values = Random(1).uniform({100'000}, 0, 1);
    const Tensor gradient = Random(2).normal({100'000});
    values.values<float>()[0] = 10;
    gradient.values<float>()[0] = gradient_at_outlier;
    ir::Graph graph = folded(two_layers("relu(%a)"), QConfig{.activation_bits = 4});
    const ir::Node& marker = find(graph, "fake_quant");
    GradientStatistics gradients;
    gradients.markers[&marker].values.add_batch(values, gradient);
    REQUIRE(search_ranges(graph, gradients));
    return ir::quantization_of(marker).scale() * 15;
  };
  CHECK(top_for(1) < 8);
  CHECK(top_for(100) > 9.9);
}

TEST_CASE("a corrected bias is better than none, and learned rounding better still") {
  const QConfig config =
      GENERATE(QConfig{.weight_bits = 3}, QConfig{.weight_bits = 4, .per_channel_weights = false},
               QConfig{.weight_bits = 4, .power_of_two_scales = true});
  ir::Graph graph = folded(two_layers("relu(%a)"), config);
  const measure::Batches batches = batches_of(graph, correlated(1));
  search_ranges(graph, GradientStatistics::of(graph, batches));
  const auto samples = tuning::Samples::split(batches);
  const double corrected = noise_of(refit(graph, graph, samples), graph, correlated(2));
  CHECK(corrected < noise_of(graph, graph, correlated(2)) / 2);
  for (const ir::Graph& learned :
       {refit(graph, graph, samples, Search::Descent),
        fit_weights(graph, statistics_of(graph, correlated(1)), Search::NearestPlane)}) {
    CHECK(noise_of(learned, graph, correlated(2)) < corrected / 2);
    CHECK(closeness(learned, lower(learned.clone())) > 35);  // Lowering does not round anew.
  }
}

TEST_CASE("a range is widened only as far as its noise hardly matters") {
  const auto scale_after = [](double allowance) {
    ir::Graph graph = folded(two_layers("relu(%a)"), kStatic);
    const GradientStatistics gradients = GradientStatistics::of(graph, batches_of(graph, noise(1)));
    widen_ranges(graph, gradients, statistics_of(graph, noise(1)), allowance);
    return ir::quantization_of(find(graph, "fake_quant", 1)).scale();
  };
  CHECK(scale_after(0) < scale_after(0.3));
  CHECK(scale_after(0.3) < scale_after(100));
}

TEST_CASE("no sample is both fitted to and held out") {
  const ir::Graph graph = folded(two_layers("relu(%a)"));
  const auto [fit, held_out, views] = tuning::Samples::split(batches_of(graph, noise(1)));
  CHECK((fit.samples() == 160 && held_out.samples() == 40));
  std::set<float> firsts;
  for (const measure::Batches& part : {fit, held_out}) {
    for (size_t i = 0; i < part.count(); ++i) firsts.insert(part[i][0].values<float>()[0]);
  }
  CHECK(firsts.size() == 100);
  CHECK_ERROR(tuning::Samples::split(batches_of(graph, noise(1).rows(0, 2))),
              "at least 4 calibration samples");
}

TEST_CASE("the estimate for a layer is the error that it alone causes") {
  const Tensor samples = Random(3).normal({64, 4, 9, 9}, 0.7);
  const ir::Graph graph = folded(kResidualNet, QConfig{.weight_bits = 6, .activation_bits = 7});
  const auto sensitivity = measure::Sensitivity::of(graph, graph, batches_of(graph, samples));
  int checked = 0;
  for (const measure::LayerNoise& noise : sensitivity.layers) {
    if (!noise.layer->def().has_weights()) continue;
    const auto alone = QConfigMapping({.keep_float = true})
                           .set_module_name(noise.layer->source().module(),
                                            {.weight_bits = 6, .activation_bits = 7});
    INFO(noise.layer->describe());
    CHECK(std::abs(measure::decibels(noise.total() /
                                     noise_of(folded(kResidualNet, alone), graph, samples))) < 2);
    ++checked;
  }
  CHECK(checked == 3);
}

}  // namespace
}  // namespace qatc::test
