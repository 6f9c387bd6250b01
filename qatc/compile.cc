#include "qatc/compile.h"

#include <llvm/ADT/STLExtras.h>

#include "compiler/backend/arrays.h"
#include "compiler/backend/int8_module.h"
#include "compiler/backend/onnx.h"
#include "compiler/backend/prepared_module.h"
#include "compiler/backend/program.h"
#include "compiler/eval/aten.h"
#include "compiler/frontend/prepared.h"
#include "compiler/frontend/torchscript.h"
#include "compiler/support/log.h"
#include "passes/remove_rounding.h"
#include "qatc/data/npz_writer.h"

namespace qatc {

ir::Graph import_float(const eval::ScriptModule& model, const frontend::Example& example,
                       const QConfigMapping& config) {
  if (frontend::is_prepared(model)) {
    fail(
        "the model is prepared already; use `qatc train` or `qatc convert` on it, or start from "
        "the float model");
  }
  if (llvm::any_of(model.state(),
                   [](const auto& entry) { return entry.name.starts_with("qatc."); }))
    fail("the model has a submodule named 'qatc', which is the name of qatc's own; rename it");
  try {
    return frontend::import_torchscript(model, example, config.outputs());
  } catch (const frontend::Refused&) {
    const auto is_observers = [](const eval::StateEntry& entry) {
      return entry.name.find("activation_post_process") != std::string::npos;
    };
    if (llvm::none_of(model.state(), is_observers)) throw;
    fail(
        "the model has been prepared by PyTorch's own quantization already, and its observers "
        "keep state; give the float model that it was made from");
  }
}

eval::ScriptModule prepare(const eval::ScriptModule& model, const frontend::Example& example,
                           const QConfigMapping& config, Purpose purpose) {
  std::vector<eval::StateEntry> state = model.state();
  ir::Graph graph = import_float(model, example, config);
  passes::prepare_pipeline(config, purpose).run(graph);
  return backend::to_prepared_module(graph, std::move(state), purpose == Purpose::Training);
}

void warn_of_unused_effort(const QConfigMapping& config) {
  if (config.effort() == Effort::High)
    log_warning("high effort has no effect here; only `quantize` has the data that it needs");
}

ir::Graph fold(ir::Graph prepared) {
  passes::fold_pipeline().run(prepared);
  return prepared;
}

ir::Graph lower(ir::Graph folded) {
  passes::lower_pipeline().run(folded);
  return folded;
}

ir::Graph without_rounding(const ir::Graph& folded) {
  ir::Graph graph = folded.clone();
  passes::remove_rounding(graph);
  return lower(std::move(graph));
}

ir::Graph convert(const eval::ScriptModule& prepared) {
  return lower(fold(frontend::import_prepared(prepared)));
}

Switches Switches::of(const eval::ScriptModule& prepared) {
  std::map<std::string, int64_t> flags;
  for (const eval::StateEntry& entry : prepared.state()) {
    if (entry.name.starts_with("qatc.") && entry.value.size() == 1 &&
        entry.value.dtype() == DType::I64) {
      flags[entry.name.substr(5)] = entry.value.values<int64_t>()[0];
    }
  }
  return {flags.contains("bn_frozen") ? Purpose::Training : Purpose::Calibration, flags["batches"],
          flags["observer_enabled"] != 0, flags["fake_quant_enabled"] != 0,
          flags["bn_frozen"] != 0};
}

bool has_backend(const Path& path) {
  return llvm::is_contained({".qatc", ".pt", ".onnx", ".npz"}, path.extension());
}

void save_int8(const ir::Graph& graph, const Path& path, bool dynamic_size) {
  if (!has_backend(path))
    fail("cannot write {}: its name must end in .qatc, .pt, .onnx or .npz", path.string());
  if (path.extension() == ".pt") return backend::to_int8_module(graph).save(path);
  if (path.extension() == ".onnx") return write_file(path, backend::to_onnx(graph, dynamic_size));
  if (path.extension() == ".npz") {
    const auto is_dynamic = [](const ir::Node& node) {
      return node.type().is_per_token() || node.is(ir::Op::Attention) ||
             (node.is(ir::Op::Recurrent) && node.is_quantized());
    };
    if (llvm::any_of(graph, is_dynamic)) {
      log_warning(
          "some layers find their scales at run time, so the arrays have none for them. For "
          "integer-only hardware, quantize the model with --activations static");
    }
    data::NpzWriter writer;
    for (const backend::NamedArray& array : backend::to_arrays(graph))
      std::visit([&](const auto& value) { writer.add(array.name, value); }, array.value);
    return writer.save(path);
  }
  write_file(path, runtime::serialize(backend::to_program(graph)));
}

runtime::Model instantiate(const ir::Graph& graph, const runtime::Options& options) {
  return instantiate(backend::to_program(graph), options);
}

runtime::Model instantiate(runtime::Program program, runtime::Options options) {
  options.aten = &eval::aten_hook();
  return runtime::Model(std::move(program), options);
}

std::vector<Shape> example_shapes(const ir::Graph& graph) {
  std::vector<Shape> shapes;
  for (const ir::Node* input : graph.inputs()) shapes.push_back(input->get(&attrs::Input::example));
  return shapes;
}

}  // namespace qatc
