#pragma once

#include "runtime/base/file.h"

namespace qatc::frontend {

bool is_qatc_file(const Path& path);

/// The directory of a zip archive is at its end, so a truncated one has none.
bool has_zip_directory(const Path& path);

/// Throws an Error that says what the file is, unless it starts and ends as a zip archive does.
void require_zip_archive(const Path& path);

/// The lines that make a TorchScript file.
constexpr std::string_view kHowToTrace =
    "qatc takes a TorchScript file. With the model built and its weights loaded, run:\n"
    "  torch.jit.trace(model.eval(), example_input).save(\"model.pt\")";

}  // namespace qatc::frontend
