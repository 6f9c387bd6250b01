#include "passes/pipelines.h"

#include "compiler/backend/program.h"
#include "compiler/eval/aten.h"
#include "compiler/eval/evaluator.h"
#include "passes/remove_rounding.h"
#include "runtime/model.h"
#include "tests/passes/random_graph.h"
#include "tests/support/graphs.h"

namespace qatc::test {
namespace {

constexpr int kGraphs = 150;

std::vector<Tensor> run(const ir::Graph& graph, runtime::Options options = {}) {
  options.aten = &eval::aten_hook();
  return runtime::Model(backend::to_program(graph), options).run(inputs_for(graph));
}

TEST_CASE("on random graphs, each pass keeps the numbers that it promises") {
  // In dB. After a rounding, the least change before it can move a value by a whole step.
  const std::map<std::string, double> promises = {
      {"choose-ranges", 20},   {"fold-bn", 35},          {"unfold-convolutions", 30},
      {"quantize-tokens", 35}, {"quantize-weights", 20}, {"rewrite-adds", 35},
      {"lower", 30},           {"split-transposed", 100}};
  const rewrite::PassManager pipeline = passes::convert_pipeline();
  for (int seed = 0; seed < kGraphs; ++seed) {
    const ir::Graph original = random_graph(seed, 12);
    ir::Graph graph = calibrated(original, seed % 2 == 0 ? kStatic : QConfig());
    INFO("seed " << seed << "\n" << ir::print(graph, ir::Values::Brief));
    ir::Graph unrounded = graph.clone();
    passes::remove_rounding(unrounded);
    REQUIRE(closeness(original, unrounded) > 100);
    for (const rewrite::Pass& pass : pipeline.passes()) {
      INFO(pass.name);
      ir::Graph next = after(graph, pass.name);
      REQUIRE(closeness(graph, next) >=
              (promises.contains(pass.name) ? promises.at(pass.name) : INFINITY));
      graph = std::move(next);
    }
  }
}

TEST_CASE("on random graphs, the runtime has the evaluator's bits") {
  int exact = 0;
  for (int seed = 0; seed < kGraphs; ++seed) {
    const int bits = seed % 3 == 0 ? 4 : 8;
    ir::Graph graph = calibrated(random_graph(seed, 14),
                                 QConfig{bits, bits, {}, 99, seed % 4 != 0, seed % 5 != 0});
    passes::convert_pipeline().run(graph);
    INFO("seed " << seed << "\n" << ir::print(graph, ir::Values::Brief));
    const std::vector<Tensor> outputs = run(graph, {.threads = 3});
    REQUIRE(outputs == run(graph, {1, "scalar"}));
    const bool all_int8 = llvm::none_of(graph, [](const ir::Node& node) {
      return (node.def().has_quantized_form() && !node.is_quantized()) || node.is(ir::Op::Softmax);
    });
    if (all_int8) REQUIRE(outputs == eval::evaluate(graph, inputs_for(graph)));
    exact += all_int8 ? 1 : 0;
  }
  CHECK(exact > kGraphs / 3);
}

TEST_CASE("on random graphs, the runtime's float kernels agree with LibTorch") {
  for (int seed = 0; seed < kGraphs; ++seed) {
    const ir::Graph graph =
        after(random_graph(seed, 14), "fuse,freeze-bn,fold-bn,lower,split-transposed");
    INFO("seed " << seed << "\n" << ir::print(graph, ir::Values::Brief));
    const std::vector<Tensor> expected = eval::evaluate(graph, inputs_for(graph));
    for (size_t i = 0; const Tensor& output : run(graph))
      REQUIRE(sqnr(expected[i++], output) > 100);
  }
}

TEST_CASE("an unknown pass is named, with the nearest one") {
  CHECK_ERROR(after(graph_of(kResidualNet), "fold_bn"),
              "no pass 'fold_bn'; did you mean 'fold-bn'?");
}

}  // namespace
}  // namespace qatc::test
