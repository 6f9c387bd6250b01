#include "compiler/frontend/prepared.h"

#include "compiler/ir/lexer.h"
#include "compiler/ir/text.h"

namespace qatc::frontend {

bool is_prepared(const eval::ScriptModule& module) {
  return module.text_attribute(kGraphAttribute).has_value();
}

std::string to_text(const ir::Graph& graph) {
  return sformat("{}{}\n{}", kGraphHeader, kGraphVersion, ir::print(graph, ir::Values::Unnamed));
}

ir::Graph import_prepared(const eval::ScriptModule& module) {
  return import_prepared(module.text_attribute(kGraphAttribute).value_or(""), module.state());
}

ir::Graph import_prepared(std::string_view text, std::span<const eval::StateEntry> state) {
  if (!text.starts_with(kGraphHeader)) {
    fail(
        "the model is not prepared; run `qatc prepare` and calibrate or train it first, or do it "
        "all with `qatc quantize`");
  }
  const int version = ir::Lexer(text.substr(kGraphHeader.size())).number<int>();
  if (version > kGraphVersion) {
    fail(
        "the model was prepared in version {} of the format, and this qatc reads up to {}; upgrade "
        "qatc",
        version, kGraphVersion);
  }
  std::map<std::string, Tensor> values;
  for (const eval::StateEntry& entry : state) values[entry.name] = entry.value;

  ir::Graph graph = ir::parse(text);
  for (ir::Node& node : graph) {
    if (!node.is(ir::Op::Constant) || node.has(&attrs::Constant::value)) continue;
    const auto& name = node.get(&attrs::Constant::name);
    const auto found = values.find(name);
    if (found == values.end() || found->second.shape() != node.type().shape) {
      fail("'{}' is gone or has another shape than when the model was prepared; prepare it again",
           name);
    }
    // A copy, because training may go on.
    graph.set_attribute(node, &attrs::Constant::value,
                        found->second.cast(node.type().dtype).clone());
  }
  return graph;
}

}  // namespace qatc::frontend
