// The passes that lower layers with a scale for each token, and the runtime on what they give.
#include "compiler/backend/program.h"
#include "compiler/eval/evaluator.h"
#include "compiler/eval/math.h"
#include "compiler/ir/rounding.h"
#include "passes/pipelines.h"
#include "passes/split_at_inputs.h"
#include "runtime/kernels/isa.h"
#include "runtime/model.h"
#include "runtime/plan.h"
#include "runtime/schedule/rewrites.h"
#include "tests/support/graphs.h"

namespace qatc::test {
namespace {

using namespace math;
using ir::Op;

/// Two heads of `%x` attend to `%memory`, which is `%x` itself or another input. No op of it is
/// left to a float kernel that LibTorch rounds in another way.
std::string attention_on(const std::string& memory) {
  std::string text = R"(%x = input() {name="x"} : float32[?,?,12]
                        %other = input() {name="other"} : float32[?,?,12]
                        %batch = size::of(%x) {axis=0}
                        %rest = size::constant() {value=-1}
                        %2 = size::constant() {value=2}
                        %6 = size::constant() {value=6}
                        %b = constant() : float32[12]
                        %wo = constant() : float32[12,12]
                     )";
  for (const auto& [name, input] :
       {std::pair{"q", "%x"}, {"k", memory.c_str()}, {"v", memory.c_str()}}) {
    text += sformat(R"(%w{0} = constant() : float32[12,12]
                       %l{0} = linear({1}, %w{0}, %b) at ["{0}"]
                       %h{0} = reshape(%l{0}, %batch, %rest, %2, %6)
                       %{0} = permute(%h{0}) {{order=[0,2,1,3]}}
                    )",
                    name, input);
  }
  return text + R"(%s = constant() {value=float32[](0.1)}
                   %a = attention(%q, %k, %v, %s) {causal=1}
                   %p = permute(%a) {order=[0,2,1,3]}
                   %f = flatten(%p) {first=2, last=3}
                   %o = linear(%f, %wo) at ["o"]
                   %y = add(%o, %x)
                   output(%y))";
}

ir::Graph converted(const ir::Graph& graph, const QConfigMapping& config = {}) {
  ir::Graph result = calibrated(graph, config);
  passes::convert_pipeline().run(result);
  return result;
}

std::vector<Tensor> run(const ir::Graph& graph, std::span<const Tensor> inputs,
                        const runtime::Options& options = {}) {
  return runtime::Model(backend::to_program(graph), options).run(inputs);
}

/// The kernels that run, each with its post-ops. It also holds their bits to those of the scalar
/// kernels without any rewrite.
std::string kernels_of(const ir::Graph& int8) {
  const std::vector<Tensor> inputs = inputs_for(int8);
  runtime::Options apart{.threads = 1, .isa = "scalar"};
  for (const auto& rewrite : runtime::kRewrites) apart.skipped_rewrites.emplace_back(rewrite.name);
  CHECK(run(int8, inputs, {.threads = 3}) == run(int8, inputs, apart));
  const auto layers = runtime::Model(backend::to_program(int8)).layers(shapes_of(inputs));
  return join(layers, " ", [](const runtime::Layer& layer) {
    return layer.kernel + join(layer.post_ops, "", [](const std::string& op) { return "+" + op; });
  });
}

int64_t count(const ir::Graph& graph, Op op) {
  return llvm::count_if(graph, [&](const ir::Node& node) { return node.is(op); });
}

/// A layer of 6 units, with one time step for each of `%x`'s samples.
ir::Graph recurrent_layer(ops::Cell cell, bool projects) {
  const bool is_lstm = cell == ops::Cell::Lstm;
  return graph_of(sformat(R"(%x = input() {{name="x"}} : float32[?,?,5]
                             %h = input() {{name="h"}} : float32[1,?,{1}]
                             %c = input() {{name="c"}} : float32[1,?,6]
                             %wi = constant() : float32[{0},5]
                             %wh = constant() : float32[{0},{1}]
                             %bi = constant() : float32[{0}]
                             %bh = constant() : float32[{0}]
                             %p = constant() : float32[{1},6]
                             %y = recurrent(%x, %wi, %wh, %bi, %bh, %h{2}{3}) {{cell="{4}"}}
                             output(%y))",
                          6 * ops::gates_of(cell), projects ? 4 : 6, is_lstm ? ", %c" : "",
                          projects ? ", %p" : "", spelled(cell)));
}

TEST_CASE("each kind of recurrent layer has int8 weights, and the evaluator's bits") {
  using enum ops::Cell;
  for (const auto& [cell, projects] :
       {std::pair{Lstm, false}, {Lstm, true}, {Gru, false}, {RnnTanh, false}, {RnnRelu, false}}) {
    INFO(spelled(cell) << (projects ? ", projected" : ""));
    const ir::Graph graph = recurrent_layer(cell, projects);
    const ir::Graph int8 = converted(graph);
    CHECK(ops_of(int8) == "quantized::recurrent");
    CHECK(kernels_of(int8) == "recurrent");
    CHECK(run(int8, inputs_for(int8)) == eval::evaluate(int8, inputs_for(int8)));
    CHECK(closeness(graph, int8) > 30);
    CHECK(find(after(graph, "insert-observers"), "recurrent").as<attrs::WeightScheme>().pair_safe);

    const ir::Graph in_float = converted(graph, kStatic);
    CHECK(kernels_of(in_float) == "recurrent_float");
    CHECK(sqnr(eval::evaluate(graph, inputs_for(graph))[0], run(in_float, inputs_for(graph))[0]) >
          100);
  }
}

TEST_CASE("a recurrent layer refuses a state of another batch") {
  const ir::Graph int8 = converted(recurrent_layer(ops::Cell::Lstm, false));
  std::vector<Tensor> inputs = inputs_for(int8);
  inputs[2] = Tensor(DType::F32, {1, 2, 6});
  CHECK_ERROR(run(int8, inputs), "the shapes [1,2,6] and [1,9,6] differ");
}

TEST_CASE(
    "self-attention is one product, one kernel and one more product, with the evaluator's bits") {
  const ir::Graph graph = graph_of(attention_on("%x"));
  const ir::Graph int8 = converted(graph);
  CHECK(closeness(graph, int8) > 33);
  CHECK(kernels_of(int8) == "quantize_tokens per_token attention quantize_tokens per_token+add");
  CHECK(run(int8, inputs_for(int8)) == eval::evaluate(int8, inputs_for(int8)));
  CHECK(join(find(int8, "quantized::linear").source().modules, " ") == "q k v");
}

TEST_CASE("merge-projections changes no bit, and joins only what reads the same tokens") {
  ir::Graph apart = calibrated(
      graph_of(attention_on("%other")),
      QConfigMapping().set_module_name("k", {.weight_bits = 4, .per_channel_weights = false}));
  passes::convert_pipeline().run(apart, "lower");
  const ir::Graph merged = after(apart, "merge-projections");
  CHECK(count(apart, Op::Linear) == 4);
  CHECK(count(merged, Op::Linear) == 3);
  CHECK(std::isinf(closeness(apart, merged)));
}

TEST_CASE("share-masks joins the biases that are equal, and no others") {
  std::string text = R"(%x = input() {name="x"} : float32[?,5,5]
                        %one = constant() {value=float32[](1)}
                        %mask = compare(%x, %one) {function="lt"}
                     )";
  for (const auto& [name, fill] : {std::pair{"a", "-inf"}, {"b", "-2"}, {"c", "-inf"}}) {
    text += sformat(R"(%fill{0} = constant() {{value=float32[]({1})}}
                       %bias{0} = where(%mask, %one, %fill{0})
                       %{0} = attention(%x, %x, %x, %one, %bias{0})
                    )",
                    name, fill);
  }
  const ir::Graph apart = graph_of(text + "output(%a, %b, %c)");
  const ir::Graph shared = after(apart, "share-masks");
  CHECK(count(shared, Op::Where) == 2);
  CHECK(eval::evaluate(apart, inputs_for(apart)) == eval::evaluate(shared, inputs_for(apart)));
}

TEST_CASE("share-masks keeps apart two masks that differ only in an attribute") {
  const ir::Graph graph = graph_of(R"(%x = input() {name="x"} : float32[?,5,5]
                                      %one = constant() {value=float32[](1)}
                                      %low = binary(%x, %one) {function="min"}
                                      %high = binary(%x, %one) {function="max"}
                                      %a = attention(%x, %x, %x, %one, %low)
                                      %b = attention(%x, %x, %x, %one, %high)
                                      output(%a, %b))");
  CHECK(count(after(graph, "share-masks"), Op::Binary) == 2);
}

/// Two layers in a row on one weight.
constexpr std::string_view kSharedWeight = R"(%x = input() {name="x"} : float32[?,?,64]
                                              %w = constant() : float32[64,64]
                                              %a = linear(%x, %w) at ["a"]
                                              %b = linear(%a, %w) at ["b"]
                                              output(%b))";

TEST_CASE("layers share a rounded weight only if they round it alike") {
  const auto is_shared = [](const QConfigMapping& config) {
    const ir::Graph int8 = converted(graph_of(kSharedWeight), config);
    return find(int8, "quantized::linear", 0).operand(1) ==
           find(int8, "quantized::linear", 1).operand(1);
  };
  CHECK(is_shared({}));
  CHECK_FALSE(is_shared(QConfigMapping().set_module_name("a", {.weight_bits = 4})));
}

TEST_CASE("the runtime packs a shared weight once") {
  const runtime::Program program = backend::to_program(converted(graph_of(kSharedWeight)));
  const runtime::Kernels& kernels = runtime::scalar_kernels();
  runtime::WeightPool pool(1 << 20);
  const Buffer before = pool.take(kCacheLine);
  const auto stages = runtime::schedule(program, {}, kernels, nullptr, pool);
  const runtime::Plan plan(stages, std::vector<Shape>{{1, 3, 64}}, kernels, 1);
  CHECK(pool.take(1).get() - before.get() == kCacheLine + 64 * 64);
}

TEST_CASE("a sample's bits do not depend on its batch") {
  const ir::Graph int8 = converted(graph_of(attention_on("%other")));
  const std::vector<Tensor> all = inputs_for(int8);
  CHECK(run(int8, {{all[0].rows(1, 2), all[1].rows(1, 2)}})[0] == run(int8, all)[0].rows(1, 2));
}

TEST_CASE("a graph that is split at its inputs gives the same bits") {
  const ir::Graph int8 = converted(graph_of(attention_on("%other")));
  const std::vector<Tensor> inputs = inputs_for(int8);
  const auto [first, second] = passes::split_at_inputs(int8, Ints{1});
  CHECK(count(first, Op::Linear) == 1);
  CHECK(count(second, Op::Linear) == 2);
  std::vector<Tensor> rest = {inputs[0]};
  llvm::append_range(rest, run(first, {&inputs[1], 1}));
  CHECK(run(second, rest) == run(int8, inputs));
  CHECK_ERROR(passes::split_at_inputs(int8, Ints{0, 1}), "not all");
}

ir::Graph with_norm(const std::string& body) {
  return graph_of(R"(%x = input() {name="x"} : float32[?,?,12]
                     %w = constant() : float32[12,12]
                     %n = layer_norm(%x) {axis=2, eps=1e-5}
                     %l = linear(%n, %w)
                  )" +
                  body);
}

TEST_CASE("the float work between the products joins their kernels, where nothing else reads it") {
  const std::string gelu = R"ir({call="aten::gelu($0)", function="gelu"})ir";
  const auto kernels = [](const std::string& body) {
    return kernels_of(converted(with_norm(body)));
  };
  CHECK(kernels("%g = pointwise(%l) " + gelu + "\n%y = add(%x, %g)\noutput(%y)") ==
        "layer_norm+quantize per_token+pointwise+add");
  CHECK(kernels("%s = size::of(%n) {axis=0}\n%m = size::constant() {value=-1}\n"
                "%r = reshape(%l, %s, %m)\n%y = pointwise(%r) " +
                gelu + "\noutput(%y)") == "layer_norm+quantize per_token+pointwise");
  CHECK(kernels("%a = add(%l, %n)\n%y = pointwise(%a) " + gelu + "\noutput(%y)") ==
        "layer_norm+quantize per_token+add pointwise_float");
  CHECK(kernels("%y = add_relu(%l, %x)\noutput(%y)") ==
        "layer_norm+quantize per_token binary_float");
  CHECK(kernels("%y = add(%l, %x) {alpha=2.0}\noutput(%y)") ==
        "layer_norm+quantize per_token binary_float");
}

/// `%h` is a rotated norm of `%x`, and `%l` a layer on it.
ir::Graph with_hadamard(const std::string& norm, const std::string& rest) {
  return graph_of(sformat(R"(%x = input() {{name="x"}} : float32[?,?,48]
                             %g = constant() : float32[48]
                             %w = constant() : float32[48,48]
                             %n = {}
                             %h = hadamard(%n, %g)
                             %l = linear(%h, %w)
                             {})",
                          norm, rest));
}

TEST_CASE("a norm, a Hadamard transform and the rounding are one pass, whoever reads the norm") {
  const auto kernels = [](const std::string& norm, const std::string& rest) {
    const ir::Graph graph = with_hadamard(norm, rest);
    const ir::Graph int8 = converted(graph);
    const Tensor expected = eval::evaluate(graph, inputs_for(graph))[0];
    const Tensor error = run(int8, inputs_for(graph))[0] - expected;
    CHECK(sum(square(error)).number() < 1e-3 * sum(square(expected)).number());
    return kernels_of(int8);
  };
  for (const char* norm :
       {"layer_norm(%x) {axis=2, eps=1e-5}", "layer_norm(%x, %g, %g) {axis=2, eps=0.5, rms=1}"}) {
    CHECK(kernels(norm, "output(%l)") == "layer_norm+hadamard+quantize per_token");
    CHECK(kernels(norm, "%y = add(%l, %n)\noutput(%y)") ==
          "layer_norm+hadamard+quantize per_token+add");
    CHECK(kernels(norm, "output(%n, %l)") == "layer_norm+hadamard+quantize per_token copy");
    CHECK(kernels(norm, "%m = linear(%n, %w)\noutput(%l, %m)") ==
          "layer_norm+hadamard+quantize per_token quantize_tokens per_token");
    CHECK(kernels(norm, "output(%h, %l)") == "layer_norm hadamard quantize_tokens per_token");
  }
  CHECK(kernels("layer_norm(%x) {axis=1, eps=1e-5}", "output(%l)") ==
        "layer_norm quantize_tokens+quantize per_token");
}

TEST_CASE("a Hadamard transform takes whole runs of channels") {
  CHECK_ERROR(graph_of(R"(%x = input() {name="x"} : float32[?,24]
                          %g = constant() : float32[24]
                          %h = hadamard(%x, %g)
                          output(%h))"),
              "no multiple of 16");
}

TEST_CASE("a layer on flattened tokens gets their axes back, and so the fusions") {
  const auto kernels = [](const std::string& sizes, const std::string& rest) {
    ir::Graph flat = calibrated(graph_of(sformat(R"(%x = input() {{name="x"}} : float32[?,?,12]
                                                    %w = constant() : float32[12,12]
                                                    %rest = size::constant() {{value=-1}}
                                                    %12 = size::constant() {{value=12}}
                                                    %6 = size::constant() {{value=6}}
                                                    %batch = size::of(%x) {{axis=0}}
                                                    %length = size::of(%x) {{axis=1}}
                                                    %n = layer_norm(%x) {{axis=2, eps=1e-5}}
                                                    %f = reshape(%n, %rest, %12)
                                                    %l = linear(%f, %w)
                                                    %r = reshape(%l, {})
                                                    {})",
                                                 sizes, rest)),
                                QConfig{.activations = Activations::PerToken});
    passes::convert_pipeline().run(flat, "lower");
    const ir::Graph whole = after(flat, "unflatten-tokens");
    CHECK(run(whole, inputs_for(flat)) == run(flat, inputs_for(flat)));
    return kernels_of(whole);
  };
  CHECK(kernels("%batch, %length, %12", "%y = add(%r, %x)\noutput(%y)") ==
        "layer_norm+quantize per_token+add");
  CHECK(kernels("%length, %batch, %12", "output(%r)") == "layer_norm quantize_tokens per_token");
  CHECK(kernels("%batch, %rest, %6", "output(%r)") == "layer_norm quantize_tokens per_token");
  CHECK(
      kernels("%batch, %length, %12", "output(%r, %l)").starts_with("layer_norm quantize_tokens"));
  CHECK(kernels("%rest, %12",
                "%y = linear(%r, %w)\n%z = reshape(%y, %batch, %length, %12)\noutput(%z)") ==
        "layer_norm quantize_tokens per_token quantize_tokens per_token");
}

/// A block of ConvNeXt: a layer on the pixels, which are then permuted, scaled and added.
ir::Graph with_layer_scale(const std::string& order, const std::string& outputs = "%y") {
  return graph_of(R"(%x = input() {name="x"} : float32[?,4,4,4]
                     %w = constant() : float32[4,4]
                     %b = constant() : float32[4]
                     %gain = constant() {value=float32[4](0.5, -3, 0, 1e-12)}
                     %pixels = permute(%x) {order=[0,2,3,1]}
                     %l = linear(%pixels, %w, %b)
                     %p = permute(%l) {order=)" +
                  order + R"(}
                     %s = affine(%p, %gain, %b)
                     %y = add(%s, %x)
                     output()" +
                  outputs + ")");
}

TEST_CASE("a layer scale and a residual add behind a permute join the layer's kernel") {
  const auto affines_left = [](const ir::Graph& graph, const QConfig& config = {}) {
    ir::Graph apart = calibrated(graph, config);
    passes::convert_pipeline().run(apart, "lower");
    const ir::Graph folded = after(apart, "fold-layer-scales");
    CHECK(closeness(apart, folded) > 120);
    CHECK(std::isinf(closeness(folded, after(folded, "expose-fusions"))));
    return count(folded, Op::Affine);
  };
  const ir::Graph block = with_layer_scale("[0,3,1,2]");
  CHECK(affines_left(block) == 0);
  CHECK(kernels_of(converted(block)).ends_with("per_token+add transpose"));

  CHECK(affines_left(block, {.per_channel_weights = false}) == 1);
  CHECK(affines_left(with_layer_scale("[0,2,1,3]")) == 1);
  CHECK(affines_left(with_layer_scale("[0,3,1,2]", "%y, %l")) == 1);
  CHECK(affines_left(with_layer_scale("[0,3,1,2]", "%y, %p")) == 1);
}

TEST_CASE("a layer scale on the last axis joins the layer's kernel, and no other factor does") {
  const auto kernels = [](const std::string& shape, const std::string& factors) {
    ir::Graph apart = calibrated(graph_of(sformat(R"(%x = input() {{name="x"}} : float32[?,4,4]
                                                     %w = constant() : float32[4,4]
                                                     %b = constant() : float32[4]
                                                     %gain = constant() : float32{}
                                                     %l = linear(%x, %w, %b)
                                                     %s = binary({}) {{function="mul"}}
                                                     output(%s))",
                                                  shape, factors)));
    passes::convert_pipeline().run(apart, "lower");
    const ir::Graph folded = after(apart, "fold-layer-scales");
    CHECK(closeness(apart, folded) > 120);
    return kernels_of(folded);
  };
  CHECK(kernels("[4]", "%l, %gain") == "quantize_tokens per_token");
  CHECK(kernels("[1,1,4]", "%gain, %l") == "quantize_tokens per_token");
  for (const char* shape : {"[4,1]", "[4,4]", "[1,1,1,4]", "[]"})
    CHECK(kernels(shape, "%l, %gain") == "quantize_tokens per_token binary_float");
}

TEST_CASE("the centre takes a channel's offset out of the range, and the bias puts it back") {
  const ir::Graph graph = graph_of(R"(%x = input() {name="x"} : float32[?,?,4]
                                      %far = constant() {value=float32[4](300, 0, 0, 0)}
                                      %w = constant() {value=float32[2,4](0.001, 1, -1, 0.5, 0, 0.3, 1, 1)}
                                      %a = binary(%x, %far) {function="add"}
                                      %y = linear(%a, %w)
                                      output(%y))");
  CHECK(closeness(graph, converted(graph)) > 40);
  CHECK(closeness(graph, converted(graph, QConfig{.activations = Activations::Static})) < 15);
}

TEST_CASE("a convolution along a line becomes a linear layer on its windows") {
  const QConfig per_token{.activations = Activations::PerToken};
  for (const char* window :
       {"padding=[0,1]", "stride=[1,2]", "padding=[0,3], dilation=[1,2], stride=[1,3]"}) {
    INFO(window);
    const ir::Graph graph = graph_of(sformat(R"(%x = input() {{name="x"}} : float32[?,3,1,?]
                                                %w = constant() : float32[5,3,1,3]
                                                %b = constant() : float32[5]
                                                %y = conv2d_relu(%x, %w, %b) {{{}}}
                                                output(%y))",
                                             window));
    const ir::Graph int8 = converted(graph, per_token);
    CHECK(count(int8, Op::Conv2d) == 0);
    CHECK(closeness(graph, int8) > 38);
    CHECK(run(int8, inputs_for(int8)) == eval::evaluate(int8, inputs_for(int8)));
    CHECK(count(converted(graph), Op::Conv2d) == 1);
  }
}

TEST_CASE("a convolution that cuts patches becomes a linear layer on them") {
  for (const auto& [window, has_tokens] :
       {std::pair{"stride=[2,3]", true},
        {"stride=[2,3], padding=[1,2]", true},
        {"stride=[2,3], dilation=[3,2], padding=[2,0]", true},
        {"stride=[2,2]", false},
        {"stride=[2,3], transposed=1, output_padding=[0,0]", false}}) {
    INFO(window);
    const ir::Graph graph = graph_of(sformat(R"(%x = input() {{name="x"}} : float32[?,3,?,?]
                                                %w = constant() : float32[3,3,2,3]
                                                %b = constant() : float32[3]
                                                %y = conv2d(%x, %w, %b) {{{}}}
                                                output(%y))",
                                             window));
    const ir::Graph int8 = converted(graph, QConfig{.activations = Activations::PerToken});
    CHECK((count(int8, Op::Conv2d) == 0) == has_tokens);
    CHECK(closeness(graph, int8) > 38);
    CHECK(run(int8, inputs_for(int8)) == eval::evaluate(int8, inputs_for(int8)));
    CHECK(count(converted(graph), Op::Linear) == 0);
  }
}

TEST_CASE("a convolution before a sequence has tokens, though the rest is kept in float") {
  const ir::Graph graph = graph_of(R"(%x = input() {name="x"} : float32[?,3,1,?]
                                      %w = constant() : float32[5,3,1,3]
                                      %c = conv2d(%x, %w)
                                      %t = permute(%c) {order=[0,1,3,2]}
                                      %s = matmul(%t, %c)
                                      %p = softmax(%s) {axis=3}
                                      %y = matmul(%p, %t)
                                      output(%y))");
  CHECK(count(converted(graph), Op::Conv2d) == 0);
  CHECK(count(converted(graph, QConfigMapping().set_op("matmul", {.keep_float = true})),
              Op::Conv2d) == 0);
}

TEST_CASE("unasked, only calibration at 8 bits rounds tokens, and only in a sequence") {
  const auto has_tokens = [](const ir::Graph& graph, std::string_view pass,
                             const QConfig& config = {}) {
    return llvm::any_of(after(graph, pass, config), ir::rounds_tokens);
  };
  const ir::Graph sequence = with_norm("output(%l)");
  const ir::Graph images = after(graph_of(kResidualNet), "fuse");
  const QConfig asked{.activations = Activations::PerToken};
  CHECK(has_tokens(sequence, "insert-observers"));
  CHECK_FALSE(has_tokens(sequence, "insert-observers", {.power_of_two_scales = true}));
  CHECK_FALSE(has_tokens(sequence, "insert-fake-quant"));
  CHECK(has_tokens(sequence, "insert-fake-quant", asked));
  CHECK_FALSE(has_tokens(images, "insert-observers"));
  CHECK(has_tokens(images, "insert-observers", asked));
  CHECK(closeness(images, converted(images, asked)) > 25);
}

}  // namespace
}  // namespace qatc::test
