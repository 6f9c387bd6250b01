#pragma once

#include "compiler/backend/onnx_writer.h"
#include "compiler/ir/graph.h"

namespace qatc::backend {

/// Writes what a node computes in float, before its activation, as ONNX ops on `operands`. A size
/// is an int64 vector of one element. Returns nothing if ONNX has no such form.
std::optional<OnnxWriter::Value> onnx_form(const ir::Node& node, const OnnxWriter::Values& operands,
                                           OnnxWriter& out);

}  // namespace qatc::backend
