// The values in the JSON of a torch.export archive. PyTorch defines them in
// torch/_export/serde/schema.py.
#pragma once

#include <c10/core/ScalarType.h>
#include <llvm/ADT/StringRef.h>

#include <nlohmann/json.hpp>

#include "compiler/frontend/export_archive.h"

namespace c10 {
struct IValue;
}

namespace qatc::frontend::export_schema {

using Json = nlohmann::json;

/// The newest version that this reader was checked against.
constexpr int kMajor = 8;
constexpr int kMinor = 20;

/// Python writes Infinity and NaN, which JSON lacks. They become strings.
Json parse(std::string_view text);

/// A union is an object with one key.
std::pair<std::string, const Json&> alternative(const Json& value);

at::ScalarType scalar_type(const Json& number);

/// The example's extent stands in for a dynamic one.
int64_t extent_of(const Json& size);
Shape extents_of(const Json& sizes);

/// An argument that is a plain value, of a kind such as "as_ints".
c10::IValue literal(const std::string& kind, const Json& value);

/// The op that LibTorch has for a target such as "torch.ops.aten.add.Tensor" or "_operator.mul".
std::string op_name(llvm::StringRef target);

/// The innermost frame of the user's own code in a node's stack trace, as a trace spells it.
std::string frame_of(llvm::StringRef stack);

/// The parameters, buffers and constants, by name. Tied ones share their elements.
std::map<std::string, eval::StateEntry> read_tensors(const ReadRecord& read);

}  // namespace qatc::frontend::export_schema
