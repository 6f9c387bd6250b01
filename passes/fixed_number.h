#pragma once

#include "compiler/ir/graph.h"

namespace qatc::passes {

/// The value of a scalar that no input and no training can change, however it is computed.
std::optional<double> fixed_number(const ir::Node& node);

}  // namespace qatc::passes
