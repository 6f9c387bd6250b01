#pragma once

#include "runtime/base/file.h"

namespace qatc::frontend {

bool is_qatc_file(const Path& path);

/// Throws an Error that says what the file is, unless it starts as a zip archive does.
void require_zip_archive(const Path& path);

/// The line that makes a file that qatc takes.
constexpr std::string_view kHowToExport =
    "qatc takes a file from torch.export or torch.jit. With the model built and its weights "
    "loaded, run:\n"
    "  torch.export.save(torch.export.export(model.eval(), (example,),\n"
    "      dynamic_shapes=({0: torch.export.Dim.AUTO},)), \"model.pt2\")\n"
    "or give the model itself to qatc.quantize in Python";

}  // namespace qatc::frontend
