// Writes the calls of a torch.export archive as the TorchScript graph of a `forward` method.
#pragma once

#include "compiler/frontend/export_schema.h"

namespace torch::jit {
struct Graph;
}

namespace qatc::frontend {

struct ExportedGraph {
  std::shared_ptr<torch::jit::Graph> graph;
  std::vector<Type> inputs;  ///< With the example's shapes.
  // An archive does not say whether it was exported in training mode, but these calls show it.
  bool updates_norms;
  bool drops_out;
};

/// The graph reads parameters and buffers from `module`, and other constants from `tensors`. Inputs
/// beyond `input_names` keep the names that the archive has for them.
ExportedGraph write_exported_graph(const export_schema::Json& program,
                                   const torch::jit::Module& module,
                                   const std::map<std::string, eval::StateEntry>& tensors,
                                   std::vector<std::string> input_names);

}  // namespace qatc::frontend
