#include "compiler/backend/program.h"
#include "passes/pipelines.h"
#include "runtime/model.h"
#include "tests/support/graphs.h"

namespace qatc::test {
namespace {

using ir::Op;

/// A transformer's block on `length` tokens, whose result is `%y`.
std::string block(const std::string& length, const std::string& attention = "%bias)") {
  return sformat(R"(%x = input() {{name="x"}} : float32[?,{0},12]
      %batch = size::of(%x) {{axis=0}}
      %rest = size::constant() {{value=-1}}
      %1 = size::constant() {{value=1}}
      %6 = size::constant() {{value=6}}
      %12 = size::constant() {{value=12}}
      %w = constant() : float32[12,12]
      %scale = constant() {{value=float32[](0.1)}}
      %n = layer_norm(%x) {{axis=2, eps=1e-5}}
      %length = size::of(%n) {{axis=1}}
      %lq = linear(%n, %w) at ["q"]
      %hq = reshape(%lq, %batch, %length, %rest, %6)
      %q = permute(%hq) {{order=[0,2,1,3]}}
      %lk = linear(%n, %w) at ["k"]
      %hk = reshape(%lk, %batch, %length, %rest, %6)
      %k = permute(%hk) {{order=[0,2,1,3]}}
      %mean = reduce(%x) {{function="mean", first=2, last=2}} : float32[?,{0},1]
      %rows = reshape(%mean, %batch, %1, %length, %1)
      %columns = reshape(%mean, %batch, %1, %1, %length)
      %bias = binary(%rows, %columns) {{function="mul"}}
      %a = attention(%q, %k, %k, %scale, {1}
      %p = permute(%a) {{order=[0,2,1,3]}}
      %again = size::of(%p) {{axis=1}}
      %f = reshape(%p, %batch, %again, %12)
      %o = linear(%f, %w) at ["o"]
      %y = add(%o, %x)
      )",
                 length, attention);
}

std::string slice(const std::string& name, int64_t start, int64_t end, int64_t axis = 1) {
  return sformat(R"(%start{0} = size::constant() {{value={1}}}
                    %end{0} = size::constant() {{value={2}}}
                    %{0} = slice(%y, %start{0}, %end{0}) {{axis={3}}}
                 )",
                 name, start, end, axis);
}

/// For 9 tokens, how many each layer computes. It also holds the runtime to the same bits.
std::string tokens_computed(const std::string& text) {
  ir::Graph whole = calibrated(graph_of(text));
  passes::convert_pipeline().run(whole, "share-masks");
  const std::vector<Tensor> inputs = inputs_for(whole);
  runtime::Model model(backend::to_program(after(whole, "skip-unread-tokens")));
  CHECK(model.run(inputs) == runtime::Model(backend::to_program(whole)).run(inputs));
  std::vector<std::string> counts;
  for (const runtime::Layer& layer : model.layers(shapes_of(inputs))) {
    if (layer.kernel == "per_token" || layer.kernel == "attention")
      counts.push_back(std::to_string(layer.shape.end()[-2]));
  }
  return join(counts, " ");
}

TEST_CASE("skip-unread-tokens computes the keys for all tokens, and the rest for those read") {
  for (const char* length : {"9", "?"}) {
    INFO(length);
    const auto with = [&](const std::string& head) {
      return tokens_computed(block(length) + head);
    };
    CHECK(with(slice("a1", 0, 1) + "output(%a1)") == "1 9 1 1");
    CHECK(with(slice("a1", -1, INT64_MAX) + "output(%a1)") == "1 9 1 1");
    CHECK(with(slice("a1", -3, -2) + "output(%a1)") == "3 9 3 3");
    CHECK(with(slice("a1", 0, 1) + slice("a2", 1, 2) + "output(%a1, %a2)") == "2 9 2 2");
    CHECK(with(slice("a1", 0, 1) + "output(%a1, %q)") == "9 9 1 1");

    CHECK(with(slice("a1", 0, 1) + "output(%a1, %y)") == "9 9 9 9");
    CHECK(with(slice("a1", 1, INT64_MAX) + "output(%a1)") == "9 9 9 9");
    CHECK(with(slice("a1", 0, -1) + "output(%a1)") == "9 9 9 9");
    CHECK(with(slice("a1", 0, 20) + "output(%a1)") == "9 9 9 9");
    CHECK(with(slice("a1", 0, 1, 2) + "output(%a1)") == "9 9 9 9");
    CHECK(with(slice("a1", 0, 1) + slice("a2", -1, INT64_MAX) + "output(%a1, %a2)") == "9 9 9 9");
  }
}

TEST_CASE("skip-unread-tokens leaves a causal attention its first queries") {
  const std::string causal = block("?", "%bias) {causal=1}");
  CHECK(tokens_computed(causal + slice("a1", 0, 2) + "output(%a1)") == "2 9 2 2");
  CHECK(tokens_computed(causal + slice("a1", -2, INT64_MAX) + "output(%a1)") == "9 9 9 2");
}

TEST_CASE("skip-unread-tokens hides no mismatch of lengths, and parts no static ops") {
  const ir::Graph graph = graph_of(R"(%x = input() {name="x"} : float32[?,?,4]
                                      %other = input() {name="other"} : float32[?,?,4]
                                      %y = add(%x, %other)
                                   )" +
                                   slice("a1", 0, 1) + "output(%a1)");
  CHECK(ops_of(after(graph, "skip-unread-tokens")) == ops_of(graph));

  ir::Graph fixed = calibrated(graph_of(R"(%x = input() {name="x"} : float32[?,9,4]
                                           %w = constant() : float32[4,4]
                                           %y = linear(%x, %w)
                                        )" +
                                        slice("a1", 0, 1) + "output(%a1)"),
                               kStatic);
  passes::convert_pipeline().run(fixed);
  CHECK(find(fixed, "quantized::linear").type().shape[1] == 9);
}

/// One more op on `%t{index}`, whose three axes are as long, so that any can be taken for another.
std::string random_step(Random& random, int index) {
  const int64_t axis = random.integer(0, 2);
  const std::array steps = {
      sformat("softmax($) {{axis={}}}", axis),
      sformat("cumsum($) {{axis={}}}", axis),
      sformat("flip($) {{axis={}}}", axis),
      sformat("roll($, %one) {{axis={}}}", axis),
      sformat("layer_norm($) {{axis={}, eps=1e-5}}", axis),
      sformat("permute($) {{order={}}}", random.pick({"[1,0,2]", "[2,0,1]", "[0,2,1]"})),
      sformat("add($, %t{})", random.integer(0, index)),
      sformat(R"(binary($, %r{}) {{function="mul"}})", index),
      sformat("reshape(%f{}, %n, %n, %rest)", index),
      sformat("attention($, %t{0}, %t{0}, %scale, $) {{causal={1}}}", random.integer(0, index),
              random.integer(0, 1)),
      std::string("linear($, %w)"),
  };
  std::string text = sformat(
      R"(%r{0} = reduce($) {{function="max", first={1}, last={1}}} : float32[?,?,?]
                                %f{0} = flatten($) {{first={2}, last={3}}}
                                %t{4} = {5}
                             )",
      index, axis, axis / 2, axis / 2 + 1, index + 1, steps[random.integer(0, steps.size() - 1)]);
  for (size_t at = 0; (at = text.find('$')) != std::string::npos;)
    text.replace(at, 1, sformat("%t{}", index));
  return text;
}

TEST_CASE("skip-unread-tokens keeps the result of any chain of ops") {
  constexpr int kSteps = 5;
  int changed = 0;
  for (uint64_t seed = 0; seed < 300; ++seed) {
    Random random(seed);
    std::string text = R"(%t0 = input() {name="x"} : float32[6,6,6]
                          %w = constant() : float32[6,6]
                          %scale = constant() {value=float32[](0.1)}
                          %one = size::constant() {value=1}
                          %n = size::constant() {value=6}
                          %rest = size::constant() {value=-1}
                       )";
    for (int index = 0; index < kSteps; ++index) text += random_step(random, index);
    const auto [start, end] = random.pick<Pair>({{0, 1}, {1, 3}, {-1, INT64_MAX}, {-3, -1}});
    text += sformat("%y = relu(%t{})\n", kSteps) + slice("a1", start, end, random.integer(0, 2));
    INFO(text);
    ir::Graph graph = graph_of(text + "output(%a1)");
    graph.erase_dead_nodes();
    const ir::Graph skipped = after(graph, "skip-unread-tokens");
    CHECK(closeness(graph, skipped) > 90);
    changed += !find(skipped, "relu").input().is(Op::Slice) &&
               find(skipped, "relu").type() != find(graph, "relu").type();
  }
  CHECK(changed > 100);
}

}  // namespace
}  // namespace qatc::test
