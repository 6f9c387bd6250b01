#pragma once

#include "compiler/backend/onnx_writer.h"
#include "compiler/ir/graph.h"

namespace qatc::backend {

/// A `recurrent` node as ONNX's LSTM, GRU or RNN, on float operands.
OnnxWriter::Value onnx_recurrent(const ir::Node& node, OnnxWriter::Values operands,
                                 OnnxWriter& out);

}  // namespace qatc::backend
