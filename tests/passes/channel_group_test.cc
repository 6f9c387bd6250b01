#include "passes/channel_group.h"

#include "passes/remove_rounding.h"
#include "tests/passes/random_graph.h"
#include "tests/support/graphs.h"

namespace qatc::test {
namespace {

ir::Graph folded(const ir::Graph& graph) {
  return after(calibrated(graph, kStatic), "choose-ranges,freeze-bn,fold-constants,fold-bn");
}

ir::Graph in_float(const ir::Graph& graph) {
  ir::Graph copy = graph.clone();
  passes::remove_rounding(copy);
  return copy;
}

/// Scales every group at random, and returns the ops of the producers, with a comma after each
/// group.
std::string rescale_all(ir::Graph& graph) {
  const ir::Graph before = in_float(graph);
  std::string found;
  for (const passes::ChannelGroup& group : passes::channel_groups(graph)) {
    if (group.has_ceiling) continue;
    const Tensor factors = Random(1).uniform({group.channels}, 0.2, 5);
    group.rescale(graph, factors.values<float>());
    found += join(group.producers, " ", [](const ir::Node* node) { return node->name(); }) + ",";
  }
  REQUIRE(closeness(before, in_float(graph)) > 80);
  return found;
}

std::string groups_around(std::string_view middle, std::string_view outputs = "%z") {
  ir::Graph graph = folded(graph_of(sformat(R"(%x = input() {{name="x"}} : float32[?,4,4]
      %w = constant() : float32[4,4]
      %v = constant() : float32[4,4]
      %g = constant() : float32[4]
      %a = linear(%x, %w, %g)
      {}
      %z = linear(%y, %v)
      output({}))",
                                            middle, outputs)));
  return rescale_all(graph);
}

TEST_CASE("scaling a group's channels changes no output") {
  int64_t groups = 0;
  for (uint64_t seed = 0; seed < 150; ++seed) {
    INFO(seed);
    ir::Graph graph = folded(random_graph(seed, 8));
    groups += std::ranges::count(rescale_all(graph), ',');
  }
  CHECK(groups > 20);
}

TEST_CASE("a group ends where the scale would show") {
  CHECK(groups_around("%y = relu(%a)") == "linear_relu,");
  CHECK(groups_around("%y = flip(%a) {axis=1}") == "linear,");
  CHECK(groups_around("%y = flip(%a) {axis=2}").empty());
  CHECK(groups_around("%y = permute(%a) {order=[0,2,1]}").empty());
  CHECK(groups_around("%y = mul(%a, %a)").empty());
  CHECK(groups_around("%y = add(%a, %x)").empty());
  CHECK(groups_around("%y = pointwise(%a) {call=\"aten::tanh($0)\", function=\"tanh\"}").empty());
  CHECK(groups_around("%y = relu(%a)", "%z, %y").empty());
}

TEST_CASE("a norm takes the factors into its gain, or a multiply does if others read it too") {
  const std::string norm =
      "%h = constant() : float32[4]\n%y = layer_norm(%a, %h, %g) {axis=2, eps=1e-5}";
  CHECK(groups_around(norm) == "layer_norm,");
  CHECK(groups_around(norm, "%z, %y") == ",");
}

TEST_CASE("a multiply scales a float value for depthwise convs alone") {
  const auto groups_before = [](std::string_view input, int64_t groups) {
    ir::Graph graph = folded(graph_of(sformat(R"(%x = input() {{name="x"}} : float32[?,4,?,?]
        %s = softmax(%x) {{axis=3}}
        %w = constant() : float32[8,{},3,3]
        %y = conv2d({}, %w) {{groups={}}}
        output(%y, %s))",
                                              4 / groups, input, groups)));
    return rescale_all(graph);
  };
  CHECK(groups_before("%s", 4) == ",");
  CHECK(groups_before("%s", 2).empty());
  CHECK(groups_before("%x", 4).empty());
}

TEST_CASE("a float value that joins a residual stream gets its multiply beside the producers") {
  ir::Graph graph = folded(graph_of(R"(%x = input() {name="x"} : float32[?,4,?,?]
      %s = softmax(%x) {axis=3}
      %w = constant() : float32[4,1,1,1]
      %v = constant() : float32[4,1,3,3]
      %a = conv2d(%s, %w) {groups=4}
      %r = add(%a, %s)
      %y = conv2d(%r, %v) {groups=4}
      output(%y))"));
  CHECK(rescale_all(graph) == "conv2d,");
}

TEST_CASE("the number of channels need not be in the types") {
  ir::Graph graph = folded(graph_of(R"(%x = input() {name="x"} : float32[?,?,?]
      %g = constant() : float32[9]
      %w = constant() : float32[4,9]
      %n = layer_norm(%x, %g) {axis=2, eps=1e-5}
      %y = linear(%n, %w)
      output(%y))"));
  CHECK(rescale_all(graph) == "layer_norm,");
}

TEST_CASE("a residual stream is one group") {
  ir::Graph graph = folded(graph_of(R"(%x = input() {name="x"} : float32[?,3,?,?]
      %w = constant() : float32[4,3,1,1]
      %d = constant() : float32[4,2,3,3]
      %v = constant() : float32[5,4]
      %a = conv2d(%x, %w)
      %b = conv2d(%a, %d) {groups=2, padding=[1,1]}
      %s = add_relu(%a, %b)
      %p = adaptive_avg_pool2d(%s) {size=[1,1]}
      %f = flatten(%p) {first=1, last=3}
      %y = linear(%f, %v)
      output(%y))"));
  CHECK(rescale_all(graph) == "conv2d conv2d,");
}

}  // namespace
}  // namespace qatc::test
