#pragma once

#include "compiler/ir/expr.h"

namespace qatc::frontend {

/// A name for each tensor in what a model returns: the keys, fields and positions that lead to it,
/// as in "heads.0". One that has no key or field on its way is "output" and its number.
std::vector<std::string> output_names(const ir::Expr& structure);

}  // namespace qatc::frontend
