#pragma once

#include "compiler/eval/script_module.h"
#include "compiler/frontend/example.h"
#include "compiler/frontend/recording.h"

namespace qatc::frontend {

/// The graph of `forward` in eval mode, with batch norms and dropouts kept for training.
///
/// The importer runs the TorchScript program on `example` while it records it. That settles every
/// branch on mode, rank or a constant, and shows which tensors share memory. Sizes stay symbolic;
/// where the program needs one as a plain number, the graph gets a `size::check`. What cannot be
/// imported is an Error that lists every place.
///
/// With `outputs`, the graph gives what the modules of these paths return, and ends there.
ir::Graph import_torchscript(const eval::ScriptModule& module, const Example& example,
                             std::span<const std::string> outputs);

/// The same, before the nodes that nothing uses are erased.
Recording record_torchscript(const eval::ScriptModule& module, const Example& example,
                             std::span<const std::string> outputs);

}  // namespace qatc::frontend
