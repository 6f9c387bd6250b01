#include "tests/support/graphs.h"

namespace qatc::test {
namespace {

TEST_CASE("fold-bn folds frozen batch norms, and only those") {
  const ir::Graph graph = after(graph_of(kResidualNet), "fuse");
  CHECK(ops_of(after(graph, "fold-bn")) == ops_of(graph));
  const ir::Graph result = after(graph, "freeze-bn,fold-bn");
  CHECK(ops_of(result) == "conv2d_relu conv2d add_relu adaptive_avg_pool2d flatten linear");
  CHECK(closeness(graph, result) > 110);
}

TEST_CASE("a shared weight is folded for one call site, and a lone batch norm becomes affine") {
  const ir::Graph graph = graph_of(R"(
    %x = input() {name="x"} : float32[?,4,?,?]
    %w = constant() : float32[4,4,3,3]
    %b = constant() : float32[4]
    %v = constant() {name="variance"} : float32[4]
    %c = conv2d_bn(%x, %w, %b, none, none, %b, %v) {eps=0.5}
    %d = conv2d(%x, %w, %b)
    %n = batch_norm_relu(%d, %b, %v, %b, %v) {eps=1e-5}
    output(%c, %n))");
  CHECK(ops_of(after(graph, "fold-bn")) == "conv2d conv2d affine_relu");
  CHECK(closeness(graph, after(graph, "fold-bn")) > 110);
}

TEST_CASE("statistics that give no number are refused") {
  CHECK_ERROR(after(graph_of(R"(%x = input() {name="x"} : float32[?,1]
                                %v = constant() {value=float32[1](-1)}
                                %n = batch_norm(%x, none, none, %v, %v) {eps=0.0} at ["bn"]
                                output(%n))"),
                    "fold-bn"),
              "bn (batch_norm): the batch norm of its channel 0");
}

}  // namespace
}  // namespace qatc::test
