#include "passes/pipelines.h"
#include "tests/support/graphs.h"

namespace qatc::test {
namespace {

using ir::Op;

/// Attention whose keys are `%k`, which `keys` makes of `%l`. That is far from 0 in every token.
ir::Graph with_far_keys(const std::string& keys, const std::string& outputs = "%a") {
  return graph_of(sformat(R"(%x = input() {{name="x"}} : float32[?,4,4]
                             %w = constant() : float32[4,4]
                             %w2 = constant() : float32[4,4]
                             %far = constant() {{value=float32[4](300, -100, 0, 20)}}
                             %s = constant() {{value=float32[](0.5)}}
                             %l = linear(%x, %w, %far)
                             %k = {}
                             %a = attention(%x, %k, %x, %s)
                             output({}))",
                          keys, outputs));
}

TEST_CASE("centre-keys takes what all keys share out of their range, and the softmax is the same") {
  const ir::Graph graph = with_far_keys("permute(%l) {order=[0,1,2]}");
  const ir::Graph plain = after(calibrated(graph), "choose-ranges");
  const ir::Graph centred = after(plain, "centre-keys");
  const auto lowered = [](const ir::Graph& folded) {
    ir::Graph int8 = folded.clone();
    passes::lower_pipeline().run(int8);
    return int8;
  };
  CHECK(closeness(graph, lowered(plain)) < 20);
  CHECK(closeness(graph, lowered(centred)) > 35);
}

TEST_CASE("centre-keys leaves a bias that the softmax, or another reader, would see") {
  for (const auto& [keys, outputs] : {std::pair{"permute(%l) {order=[0,2,1]}", "%a"},
                                      {"permute(%l) {order=[0,1,2]}", "%a, %l"},
                                      {"permute(%l) {order=[0,1,2]}", "%a, %k"},
                                      {"binary(%l, %x) {function=\"mul\"}", "%a"},
                                      {"linear_relu(%x, %w2, %far)", "%a"}}) {
    INFO(keys << " " << outputs);
    const ir::Graph folded =
        after(calibrated(with_far_keys(keys, outputs)), "choose-ranges,centre-keys");
    for (const ir::Node& node : folded) {
      if (node.is(Op::Linear)) CHECK(node.operand(2)->value().values<float>()[0] == 300);
    }
  }
}

}  // namespace
}  // namespace qatc::test
