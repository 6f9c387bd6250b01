// Edits to a folded graph that leave the float model the same.
#pragma once

#include "qatc/tuning/token_basis.h"

namespace qatc::tuning {

/// Whether these layers alone read a layer norm, which can then take their gains into its own.
bool have_own_norm(std::span<ir::Node* const> layers);

/// For layers that read the same tokens. They are all linear, or all convolutions; those can only
/// have a basis that rotates.
void change_basis(ir::Graph& graph, std::span<ir::Node* const> layers, const TokenBasis& basis);

/// Stores the table that these embeddings share as weights in `basis`, and turns its rows back.
void change_table_basis(ir::Graph& graph, std::span<ir::Node* const> embeddings,
                        const TokenBasis& basis);

}  // namespace qatc::tuning
