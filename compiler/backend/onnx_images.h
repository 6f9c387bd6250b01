#pragma once

#include "compiler/backend/onnx_writer.h"
#include "compiler/ir/graph.h"

namespace qatc::backend {

/// The part of `onnx_form` for convolutions, pools and resampling. Any other node gives nothing.
std::optional<OnnxWriter::Value> onnx_image_form(const ir::Node& node,
                                                 const OnnxWriter::Values& operands,
                                                 OnnxWriter& out);

}  // namespace qatc::backend
