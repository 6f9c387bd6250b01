#pragma once

#include "qatc/tuning/learn_rounding.h"
#include "qatc/tuning/samples.h"

namespace qatc::tuning {

/// Goes through the layers of `fitted` in order, each on the rounded results of those before it, so
/// that it can make up for their errors against `exact`. Each gets the bias with which it is right
/// on average. With a `search` it learns its weights anew, and keeps them if they do better on the
/// held-out samples.
ir::Graph refit(const ir::Graph& exact, const ir::Graph& fitted, const Samples& samples,
                std::optional<Search> search = {});

}  // namespace qatc::tuning
