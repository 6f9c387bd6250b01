#pragma once

#include "compiler/eval/script_module.h"
#include "runtime/base/type.h"

namespace qatc::frontend {

struct ModelFile {
  eval::ScriptModule module;        ///< On the CPU, in float32.
  std::vector<Type> traced_inputs;  ///< What the file was traced with, if it says.
  std::map<std::string, std::string> extra_files;
  std::optional<int64_t>
      fixed_batch;  ///< The first extent of the first input, if no other will do.
  size_t keyword_inputs =
      0;  ///< The last inputs, this many, were exported by keyword, so their order is unknown.
};

/// Loads a torch.export archive, or a TorchScript file with those of `extra_files` that it has. Any
/// other kind of file is an Error that says what it is, and how to get the right one.
ModelFile load_model(const Path& path, const std::vector<std::string>& extra_files = {});

/// The tensors that `torch.save` wrote: a tensor, or lists, tuples and dicts of them.
struct SavedTensors {
  std::string name;  ///< The key, in a dict.
  std::optional<Tensor> tensor;
  std::vector<SavedTensors> items;
  bool is_tuple = false;
};

SavedTensors load_saved_tensors(const Path& path);

}  // namespace qatc::frontend
