#include <nlohmann/json.hpp>

#include "compiler/backend/dump.h"
#include "compiler/backend/program.h"
#include "compiler/frontend/program.h"
#include "passes/pipelines.h"
#include "tests/support/graphs.h"

namespace qatc::backend {
namespace {

ir::Graph lowered() {
  ir::Graph graph = test::calibrated(test::graph_of(test::kResidualNet));
  passes::convert_pipeline().run(graph);
  return graph;
}

TEST_CASE("a program holds all of its graph") {
  CHECK(ir::print(frontend::import_program(to_program(lowered()))) == ir::print(lowered()));
}

TEST_CASE("the JSON dump shows the int32 bias at input scale times weight scale") {
  const auto nodes = nlohmann::json::parse(to_json(lowered()))["nodes"];
  const auto conv = *std::ranges::find_if(
      nodes, [](const auto& node) { return node["op"] == "quantized::conv2d_relu"; });
  const auto input_scale = nodes[conv["operands"][0].get<size_t>()]["type"]["scale"].get<float>();
  CHECK(conv["bias"]["dtype"] == "int32");
  CHECK(conv["bias"]["values"].size() == 4);
  CHECK(conv["bias"]["scale"][2].get<float>() ==
        input_scale * conv["weight"]["scale"][2].get<float>());
  CHECK(conv["modules"] == nlohmann::json{"block.conv1", "block.bn1", "block.relu"});
}

TEST_CASE("in dot, a module's name stays text") {
  const std::string dot = to_dot(ir::parse(R"(%x = input() {name="x"} : float32[2]
                                              %y = relu(%x) at ["a\"]; evil [\\"]
                                              output(%y))"));
  CHECK_CONTAINS(dot, R"(label="relu\na\"]; evil [\\\nfloat32[2]")");
  CHECK_CONTAINS(dot, "n0 -> n1;");
}

}  // namespace
}  // namespace qatc::backend
