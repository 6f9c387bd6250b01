#pragma once

#include "compiler/rewrite/pass_manager.h"
#include "passes/config.h"
#include "passes/purpose.h"

namespace qatc::passes {

/// From an imported graph to the one that a prepared module carries.
rewrite::PassManager prepare_pipeline(const QConfigMapping& mapping, Purpose purpose);

/// From a calibrated or trained graph to a *folded* one: it has its ranges, and each layer has one
/// constant float weight and bias. That is the form which is tuned and studied.
rewrite::PassManager fold_pipeline();

/// From a folded graph to the one that the backends take.
rewrite::PassManager lower_pipeline();

/// Both of those.
rewrite::PassManager convert_pipeline();

/// The passes of these names, in this order. An unknown name is an Error.
rewrite::PassManager named_pipeline(std::span<const std::string> names,
                                    const QConfigMapping& mapping);

std::vector<std::string> pass_names();

}  // namespace qatc::passes
