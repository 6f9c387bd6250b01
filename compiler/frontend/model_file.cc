#include "compiler/frontend/model_file.h"

#include <caffe2/serialize/inline_container.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/csrc/jit/serialization/import_read.h>

#include "compiler/eval/torch_bridge.h"
#include "compiler/frontend/export_archive.h"
#include "compiler/frontend/file_kind.h"
#include "compiler/frontend/missing_ops.h"
#include "compiler/support/log.h"

namespace qatc::frontend {
namespace {

using caffe2::serialize::PyTorchStreamReader;

std::unique_ptr<PyTorchStreamReader> open_archive(const Path& path) {
  require_zip_archive(path);
  std::unique_ptr<PyTorchStreamReader> archive;
  constexpr size_t kMaxProgramBytes = size_t{256} << 20;
  size_t bytes = 0;
  size_t program_bytes = 0;
  try {
    eval::guarded([&] {
      archive = std::make_unique<PyTorchStreamReader>(path.string());
      for (const std::string& name : archive->getAllRecords()) {
        const size_t size = std::min<size_t>(archive->getRecordSize(name), kMaxElements);
        bytes += size;
        if (name.ends_with(".py") || name.ends_with(".pkl") || name.ends_with(".json"))
          program_bytes += size;
      }
    });
  } catch (const Error&) {
    fail(
        "{} is truncated or damaged, or a zip archive that PyTorch did not write; copy or download "
        "it again",
        path.string());
  }
  if (program_bytes > kMaxProgramBytes) {
    fail("{} unpacks to {} MB of code and pickles, and the limit is {}; save it again",
         path.string(), program_bytes >> 20, kMaxProgramBytes >> 20);
  }
  at_place(path.string(), [&] { require_memory(static_cast<int64_t>(bytes)); });
  return archive;
}

void allow_missing_ops(PyTorchStreamReader& archive) {
  for (const std::string& name : archive.getAllRecords()) {
    if (!name.starts_with("code/") || !name.ends_with(".py")) continue;
    const auto [data, size] = archive.getRecord(name);
    register_stand_ins({static_cast<const char*>(data.get()), size});
  }
}

c10::IValue read_pickle(PyTorchStreamReader& archive, const std::string& name) {
  return torch::jit::readArchiveAndTensors(name, "", "", std::nullopt, std::nullopt,
                                           at::Device(at::kCPU), archive);
}

void require_torchscript(PyTorchStreamReader& archive, const Path& path) {
  if (archive.hasRecord("constants.pkl")) return;
  const char* kind =
      "a torch.export archive of an older layout; export it again with PyTorch 2.9 or later";
  if (archive.hasRecord("data.pkl")) {
    const auto [data, size] = archive.getRecord("data.pkl");
    const llvm::StringRef pickle(static_cast<const char*>(data.get()), size);
    kind = pickle.contains("_forward_hooks")
               ? "a pickled module, which needs its Python source"
               : "a state dict or checkpoint: weights without a graph";
  }
  fail("{} is {}. {}", path.string(), kind, kHowToExport);
}

std::vector<Type> read_traced_inputs(PyTorchStreamReader& archive) {
  std::vector<Type> inputs;
  if (!archive.hasRecord("traced_inputs.pkl")) return inputs;
  for (const auto& method : read_pickle(archive, "traced_inputs").toGenericDict()) {
    if (method.key().toStringRef() != "forward") continue;
    for (const at::Tensor& input : eval::leaves(method.value())) {
      // The archive has the tensors' shapes, and none of their elements: they must not be read.
      const auto dtype =
          input.is_floating_point() ? DType::F32 : eval::dtype_of(input).value_or(DType::I64);
      inputs.push_back({dtype, input.sizes().vec()});
    }
  }
  return inputs;
}

void widen_to_float32(const torch::jit::Module& module) {
  const auto widen = [](const at::Tensor& tensor) {
    if (tensor.is_floating_point() && tensor.scalar_type() != at::kFloat) {
      tensor.set_data(tensor.detach().to(at::kFloat));
    }
  };
  for (const at::Tensor& parameter : module.parameters()) widen(parameter);
  for (const at::Tensor& buffer : module.buffers()) widen(buffer);
}

/// Given one tensor for two inputs, torch.export wires both to one, and the other goes unread.
void warn_of_merged_inputs(const ModelFile& file) {
  const auto forward = file.module.get().get_method("forward");
  const auto& formals = forward.function().getSchema().arguments();
  const auto values = forward.graph()->inputs();
  const auto is_read = [&](size_t input) {
    return llvm::any_of(values[input + 1]->uses(), [](const torch::jit::Use& use) {
      return use.user->kind() != c10::aten::size && use.user->kind() != c10::aten::dim;
    });
  };
  for (const auto& [unread, type] : llvm::enumerate(file.traced_inputs)) {
    for (const auto& [twin, other] : llvm::enumerate(file.traced_inputs)) {
      if (is_read(unread) || !is_read(twin) || type != other) continue;
      log_warning(sformat(
          "the model never reads its input '{}'. If its example was the same tensor as that of "
          "'{}', the file has mixed them up; export it again with two tensors",
          formals[unread + 1].name(), formals[twin + 1].name()));
      break;
    }
  }
}

SavedTensors describe_saved(const c10::IValue& value, int depth) {
  if (depth > 8) fail("its lists nest more than 8 deep");
  SavedTensors saved{.is_tuple = value.isTuple()};
  if (value.isTensor()) {
    const at::Tensor& tensor = value.toTensor();
    saved.tensor =
        eval::from_torch(tensor.scalar_type() == at::kShort ? tensor.to(at::kInt) : tensor);
  } else if (value.isInt()) {
    saved.tensor = Tensor::of<int64_t>({}, {value.toInt()});
  } else if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) {
      saved.items.push_back(describe_saved(entry.value(), depth + 1));
      saved.items.back().name = entry.key().toStringRef();
    }
  } else if (value.isList() || value.isTuple()) {
    for (const auto& item :
         value.isList() ? value.toListRef() : value.toTupleRef().elements().asArrayRef()) {
      saved.items.push_back(describe_saved(item, depth + 1));
    }
  } else {
    fail("it holds a {}", value.tagKind());
  }
  return saved;
}

}  // namespace

ModelFile load_model(const Path& path, const std::vector<std::string>& extra_files) {
  const auto archive = open_archive(path);
  try {
    if (archive->hasRecord(kExportedGraph) &&
        archive->hasRecord("data/weights/model_weights_config.json")) {
      const auto read = [&](const std::string& name) {
        const auto [data, size] = archive->getRecord(name);
        return Tensor::borrow(DType::U8, {static_cast<int64_t>(size)}, data.get()).clone();
      };
      std::vector<std::string> names;
      if (archive->hasRecord(kInputNames)) {
        const Tensor lines = read(kInputNames);
        for (const llvm::StringRef name : llvm::split(as_text(lines), '\n'))
          names.push_back(name.str());
      }
      ModelFile file = at_place(path.string(), [&] { return load_export_archive(read, names); });
      // Only the Python package gives names, and its inputs are never merged.
      if (names.empty()) warn_of_merged_inputs(file);
      return file;
    }
    eval::guarded([&] { require_torchscript(*archive, path); });
    allow_missing_ops(*archive);
    torch::jit::ExtraFilesMap extras;
    for (const std::string& name : extra_files) extras[name] = "";
    const torch::jit::Module module = torch::jit::load(path.string(), at::Device(at::kCPU), extras);
    widen_to_float32(module);
    return {
        eval::ScriptModule(module), read_traced_inputs(*archive), {extras.begin(), extras.end()}};
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    fail("{} is damaged, or from a newer PyTorch: {}", path.string(), eval::brief(error));
  }
}

SavedTensors load_saved_tensors(const Path& path) {
  const auto archive = open_archive(path);
  if (archive->hasRecord("constants.pkl")) fail("it is a model, not data");
  try {
    return eval::guarded([&] { return describe_saved(read_pickle(*archive, "data"), 0); });
  } catch (const Error& error) {
    fail(
        "it is not tensors alone, or lists or dicts of them ({}); save it with "
        "torch.save(tensor, path)",
        error.what());
  }
}

}  // namespace qatc::frontend
