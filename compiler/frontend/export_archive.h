// A torch.export archive (.pt2) holds a flat graph of ATen calls as JSON. It is rebuilt as a
// TorchScript module, so that LibTorch runs it, and the one importer reads it, like any other.
#pragma once

#include "compiler/frontend/model_file.h"

namespace qatc::frontend {

/// Prefixes of TorchScript scope names, which a module's path follows. Each node is in the scope
/// kInModule of its module. After each call of a module comes a tuple in the scope kLeavesModule,
/// with the values that the rest of the graph reads from that call.
constexpr std::string_view kInModule = "qatc in ";
constexpr std::string_view kLeavesModule = "qatc leaves ";

/// The attribute of a node, and the key in its `custom` metadata, that has Recording::Call::site.
constexpr const char* kSiteAttribute = "qatc_site";

/// For a node without a source line: the attribute with the text that messages show instead.
constexpr const char* kPlaceAttribute = "qatc_place";

constexpr const char* kExportedGraph = "models/model.json";
/// A line for each input, if the Python package wrote the archive. Export's names are lower case.
constexpr const char* kInputNames = "extra/qatc_inputs";

/// Gives the bytes of a record of the archive.
using ReadRecord = std::function<Tensor(const std::string&)>;

ModelFile load_export_archive(const ReadRecord& read, std::vector<std::string> input_names);

}  // namespace qatc::frontend
