// A torch.export archive (.pt2) holds a flat graph of ATen calls as JSON. It is rebuilt as a
// TorchScript module, so that LibTorch runs it, and the one importer reads it, like any other.
#pragma once

#include "compiler/frontend/model_file.h"

namespace qatc::frontend {

/// A node's scope is the first and the path of its module. A tuple in a scope of the second holds
/// what one call of that module leaves for the rest of the graph.
constexpr std::string_view kInModule = "qatc in ";
constexpr std::string_view kLeavesModule = "qatc leaves ";

/// The attribute of a node, and the key in its `custom` metadata, that has Recording::Call::site.
constexpr const char* kSiteAttribute = "qatc_site";

/// The attribute of a node that has no source line, with what messages say in the place of one.
constexpr const char* kPlaceAttribute = "qatc_place";

constexpr const char* kExportedGraph = "models/model.json";
/// A line for each input, if the Python package wrote the archive. Export's names are lower case.
constexpr const char* kInputNames = "extra/qatc_inputs";

/// Gives the bytes of a record of the archive.
using ReadRecord = std::function<Tensor(const std::string&)>;

ModelFile load_export_archive(const ReadRecord& read, std::vector<std::string> input_names);

}  // namespace qatc::frontend
