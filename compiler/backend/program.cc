#include "compiler/backend/program.h"

#include "compiler/ir/text.h"

namespace qatc::backend {

runtime::Program to_program(const ir::Graph& graph) {
  const auto numbers = ir::number_nodes(graph);
  runtime::Program program;
  for (const ir::Node& node : graph) {
    std::vector<int32_t> operands;
    for (const ir::Node* operand : node.operands()) {
      operands.push_back(operand ? numbers.at(operand) : runtime::kNoOperand);
    }
    program.push_back({node.op(), node.activation(), std::move(operands), node.attributes(),
                       node.type(), node.source(), node.is_quantized()});
  }
  return program;
}

}  // namespace qatc::backend
