#pragma once

#include "compiler/ir/graph.h"
#include "runtime/model.h"

namespace qatc::report {

/// All that computes on activations, but for the ways into and out of int8, and masks and indices.
bool is_reported(const ir::Node& node);
bool is_int8(const ir::Node& node);
std::string float_reason(const ir::Node& node);

/// For an `aten` node, that of the op which it calls.
std::string op_name(const ir::Node& node);

std::string size_text(int64_t bytes);

/// The example's shapes at batch 1 or, if the model is tied to another, at that one.
std::vector<Shape> smallest_shapes(const ir::Graph& graph, const runtime::Model& model);

/// A node of a converted graph that does not run in int8.
struct FloatNode {
  std::string op;
  Source source;
  bool needs_libtorch;  ///< Or else the runtime has a float kernel for it.
  std::string reason;
};

/// What conversion made of a model.
struct Report {
  std::map<std::string, int64_t> int8_ops;  ///< How often each occurs.
  std::vector<FloatNode> float_nodes;
  std::vector<std::string> outputs;  ///< Their names.
  int64_t macs = 0;                  ///< For one sample of the example's shape.
  int64_t int8_macs = 0;
  int64_t source_bytes = 0;
  int64_t output_bytes = 0;
  std::optional<int64_t> calibration_samples;

  /// Plans the graph for its example shapes, which also shows that the runtime can run it.
  static Report of(const ir::Graph& graph);

  double int8_mac_fraction() const {
    return macs ? static_cast<double>(int8_macs) / static_cast<double>(macs) : 0;
  }

  /// Throws an Error that lists the nodes that need LibTorch, if there are any.
  void require_standalone() const;

  std::string summary() const;
};

}  // namespace qatc::report
