#pragma once

#include "compiler/frontend/aten_call.h"

namespace qatc::frontend {

/// An imported graph, and the ATen calls that its nodes came from.
struct Recording {
  struct Call {
    /// The call of a torch function that it is part of, as the Python package numbers them.
    std::optional<int64_t> site;
    AtenCall aten;
    bool in_place = false;
    std::vector<const ir::Node*> nodes;    ///< All that it added.
    std::vector<const ir::Node*> results;  ///< These may be older.
  };

  ir::Graph graph;  ///< With the nodes that nothing uses.
  std::vector<Call> calls;
  std::vector<ir::Node*> kept_by_squeeze;  ///< As the builder has them.
  std::vector<std::string> warnings;
};

/// The model does what no fixed graph can.
struct Refused : Error {
  explicit Refused(std::vector<std::string> all)
      : Error(sformat("the model cannot be made a fixed graph:\n  {}\nIf that is post-processing, "
                      "cut it off with --outputs MODULE,...",
                      join(all, "\n  "))),
        causes(std::move(all)) {}

  std::vector<std::string> causes;  ///< Each with its place.
};

}  // namespace qatc::frontend
