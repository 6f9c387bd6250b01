#include "tests/support/graphs.h"

namespace qatc::test {
namespace {

TEST_CASE("freeze-bn reaches fused and lone batch norms, and removes dropout") {
  const ir::Graph graph = graph_of(R"(
    %x = input() {name="x"} : float32[?,4]
    %w = constant() : float32[4,4]
    %v = constant() {name="variance"} : float32[4]
    %a = linear_bn_relu(%x, %w, none, %v, %v, %v, %v) {eps=1e-5, momentum=0.1}
    %d = dropout(%a) {p=0.5}
    %b = batch_norm(%d, %v, %v, %v, %v) {eps=1e-5, momentum=0.1}
    output(%b))");
  const ir::Graph result = after(graph, "freeze-bn");
  CHECK(ops_of(result) == "linear_bn_relu batch_norm");
  CHECK(ir::print(result).find("momentum") == std::string::npos);
  CHECK(std::isinf(closeness(graph, result)));
}

}  // namespace
}  // namespace qatc::test
