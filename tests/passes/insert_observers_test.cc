#include "passes/precision_assignment.h"
#include "tests/support/graphs.h"

namespace qatc::test {
namespace {

std::string observed(const std::string& body, const QConfigMapping& config = {}) {
  const ir::Graph graph = graph_of(
      "%x = input() {name=\"x\"} : float32[?,4,?,?]\n%w = constant() : float32[4,4,1,1]\n" + body);
  CHECK(std::isinf(closeness(graph, after(graph, "insert-observers", config))));
  return ops_of(after(graph, "insert-observers", config));
}

TEST_CASE("an observer stands wherever the int8 model rounds") {
  const ir::Graph graph = graph_of(kResidualNet);
  CHECK(ops_of(after(graph, "fuse,insert-observers")) ==
        "observe conv2d_bn_relu observe conv2d_bn observe add_relu observe adaptive_avg_pool2d "
        "observe flatten linear");
}

TEST_CASE("fake quantization passes values through until it has a range") {
  const ir::Graph graph = graph_of(kResidualNet);
  const ir::Graph result = after(graph, "fuse,insert-fake-quant");
  CHECK(find(result, "fake_quant", 4).get(&attrs::Marker::observer) == "moving_average");
  CHECK(std::isinf(closeness(graph, result)));
  const ir::Graph narrow = after(graph, "fuse,insert-fake-quant", QConfig{.activation_bits = 4});
  CHECK(find(narrow, "fake_quant").get(&attrs::Marker::observer) == "learned");
}

TEST_CASE("nothing is rounded after the last conv") {
  CHECK(observed("%c = conv2d(%x, %w)\n%s = add(%c, %c)\n%p = max_pool2d(%s) "
                 "{kernel=[2,2]}\noutput(%p)") == "observe conv2d add max_pool2d");
}

TEST_CASE("an output that also feeds a conv keeps its unrounded value") {
  const ir::Graph graph = after(graph_of(R"(%x = input() {name="x"} : float32[?,4,?,?]
                                            %w = constant() : float32[4,4,1,1]
                                            %a = conv2d(%x, %w)
                                            %b = conv2d(%a, %w)
                                            output(%a, %b))"),
                                "insert-observers");
  CHECK(graph.output().operand(0)->name() == "conv2d");
  CHECK(graph.output().operand(1)->input().name() == "observe");
}

TEST_CASE("an op whose input is float anyway is rounded after, not before") {
  CHECK(observed("%r = relu(%x)\n%c = conv2d(%r, %w)\noutput(%c)") == "relu observe conv2d");
}

TEST_CASE("rules pick by module and by op, and the last one wins") {
  const ir::Graph graph = after(graph_of(kResidualNet), "fuse");
  const auto config = QConfigMapping()
                          .set_op("conv2d", {.weight_bits = 4})
                          .set_module_name("*.conv2", {.keep_float = true})
                          .add_rule({"block", "add", {.activation_bits = 6}});
  CHECK(passes::PrecisionAssignment(graph, config, passes::Purpose::Calibration).print() ==
        "  block.conv1 (conv2d_bn_relu): int8, 4-bit weights\n"
        "  block.conv2 (conv2d_bn): float, as the configuration keeps it in float\n"
        "  block (add_relu): float, as its input is float\n"
        "  pool (adaptive_avg_pool2d): float, as its input is float\n"
        "  flatten: float, as its input is float, 8-bit result\n"
        "  fc (linear): int8, 8-bit weights");
}

TEST_CASE("a setting that cannot be honoured is an error") {
  const ir::Graph graph = graph_of(kResidualNet);
  const auto with = [&](const QConfigMapping& config) {
    return after(graph, "insert-observers", config);
  };
  CHECK_ERROR(with(QConfigMapping().set_module_name("blok", {})),
              "matches 'blok'; did you mean 'block'?");
  CHECK_ERROR(with(QConfigMapping().set_op("conv", {})),
              "no layer has the op 'conv'; did you mean 'conv2d'?");
  CHECK_ERROR(with(QConfig{.weight_bits = 9}), "weight_bits is 9");
  CHECK_ERROR(with(QConfig{.observer = Observer::Learned}), "not for calibration");
  CHECK_ERROR(after(graph, "insert-observers,insert-observers"), "prepared or quantized already");
}

}  // namespace
}  // namespace qatc::test
