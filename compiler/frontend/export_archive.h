// A torch.export archive (.pt2) holds a flat graph of ATen calls as JSON. It is rebuilt as a
// TorchScript module, so that LibTorch runs it, and the one importer reads it, like any other.
#pragma once

#include "compiler/frontend/model_file.h"

namespace qatc::frontend {

/// A node's scope is the first and the path of its module. A tuple in a scope of the second holds
/// what one call of that module leaves for the rest of the graph.
constexpr std::string_view kInModule = "qatc in ";
constexpr std::string_view kLeavesModule = "qatc leaves ";

constexpr const char* kExportedGraph = "models/model.json";

/// `read` gives the bytes of a record of the archive.
ModelFile load_export_archive(const std::function<Tensor(const std::string&)>& read);

}  // namespace qatc::frontend
