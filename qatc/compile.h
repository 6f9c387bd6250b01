// The steps of the compiler, on plain types. The public API and the command are both made of these.
#pragma once

#include "compiler/eval/script_module.h"
#include "compiler/frontend/example.h"
#include "compiler/ir/graph.h"
#include "passes/pipelines.h"
#include "runtime/model.h"

namespace qatc {

using passes::Purpose;

/// The graph of a float model. A prepared or quantized one is an Error.
ir::Graph import_float(const eval::ScriptModule& model, const frontend::Example& example,
                       const QConfigMapping& config);

/// A module to calibrate or train. It shares nothing with `model`.
eval::ScriptModule prepare(const eval::ScriptModule& model, const frontend::Example& example,
                           const QConfigMapping& config, Purpose purpose);

/// For those who prepare a model and leave the rest to the user.
void warn_of_unused_effort(const QConfigMapping& config);

/// A calibrated or trained graph, folded; see passes/pipelines.h.
ir::Graph fold(ir::Graph prepared);

/// The int8 graph for a folded one.
ir::Graph lower(ir::Graph folded);

/// The float model behind a folded graph, in the form that the backends take.
ir::Graph without_rounding(const ir::Graph& folded);

/// The int8 graph of a prepared module as it is now. The module does not change.
ir::Graph convert(const eval::ScriptModule& prepared);

/// The switches of a prepared module.
struct Switches {
  Purpose purpose;
  int64_t batches;  ///< That the observers have seen.
  bool observer_enabled;
  bool fake_quant_enabled;
  bool bn_frozen;

  static Switches of(const eval::ScriptModule& prepared);
};

/// Whether the extension of `path` picks a backend.
bool has_backend(const Path& path);

/// Writes an int8 graph with the backend that the extension picks. `dynamic_size` is for ONNX; the
/// other formats always take every size that the graph does.
void save_int8(const ir::Graph& graph, const Path& path, bool dynamic_size = false);

/// An int8 graph on the runtime, with LibTorch for the ops that need it.
runtime::Model instantiate(const ir::Graph& graph, const runtime::Options& options = {});
runtime::Model instantiate(runtime::Program program, runtime::Options options);

/// The shape, at batch 1, of each input that the graph was imported with.
std::vector<Shape> example_shapes(const ir::Graph& graph);

}  // namespace qatc
