#include "compiler/frontend/program.h"

#include "compiler/ir/verifier.h"

namespace qatc::frontend {

ir::Graph import_program(const runtime::Program& program) {
  ir::Graph graph;
  std::vector<ir::Node*> nodes;
  for (const runtime::Instruction& instruction : program) {
    ir::NodeSpec spec{.op = instruction.op, .quantized = instruction.quantized};
    for (const int32_t operand : instruction.operands) {
      spec.operands.push_back(operand == runtime::kNoOperand ? nullptr : nodes.at(operand));
    }
    spec.attributes = instruction.attributes;
    spec.type = instruction.type;
    spec.source = instruction.source;
    spec.activation = instruction.activation;
    nodes.push_back(graph.append(std::move(spec)));
  }
  ir::verify(graph);
  return graph;
}

}  // namespace qatc::frontend
