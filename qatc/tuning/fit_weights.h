#pragma once

#include "qatc/tuning/learn_rounding.h"
#include "qatc/tuning/statistics.h"

namespace qatc::tuning {

/// A folded graph whose layers have rounded weights, learned from their moments, and the bias with
/// which they are then right on average (Nagel et al., 2019). Each layer is fitted by itself, to
/// the inputs of the float model.
ir::Graph fit_weights(const ir::Graph& exact, const Statistics& statistics, Search search);

/// The int8 layers whose weight equals this one's, which is one of them.
std::vector<ir::Node*> layers_with_weight_of(ir::Graph& graph, const ir::Node& layer);

/// Whether the layer may choose its own integers. It may not if it shares its weight, which is
/// stored once.
bool may_round_alone(const ir::Graph& graph, const ir::Node& layer);

/// Gives the layer these weights, and their scales for lowering.
void set_weights(ir::Graph& graph, ir::Node& layer, const RoundedWeights& weights);

}  // namespace qatc::tuning
