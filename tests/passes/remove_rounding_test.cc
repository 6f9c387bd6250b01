#include "passes/remove_rounding.h"

#include "tests/support/graphs.h"

namespace qatc::test {
namespace {

TEST_CASE("a marker that has seen no data goes, and the layer that reads it stays float") {
  ir::Graph graph = graph_of(R"(
    %x = input() {name="x"} : float32[?,4]
    %w = constant() : float32[4,4]
    %seen = constant() {value=float32[2](-1, 1)} : float32[2]
    %unseen = constant() {value=float32[2](inf, -inf)} : float32[2]
    %qx = fake_quant(%x, %seen) {bits=8}
    %a = linear(%qx, %w) {weight_bits=8} at ["first"]
    %qa = fake_quant(%a, %unseen) {bits=8}
    %b = linear(%qa, %w) {weight_bits=8} at ["second"]
    output(%b))");
  const std::vector<std::string> places = passes::remove_unobserved(graph);
  REQUIRE(places.size() == 1);
  CHECK(places[0].starts_with("first"));
  CHECK(ops_of(graph) == "fake_quant linear linear");
  CHECK(find(graph, "linear", 0).has(&attrs::WeightScheme::bits));
  CHECK_FALSE(find(graph, "linear", 1).has(&attrs::WeightScheme::bits));
  CHECK(passes::remove_unobserved(graph).empty());
}

}  // namespace
}  // namespace qatc::test
