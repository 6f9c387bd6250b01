#pragma once

#include "compiler/eval/script_module.h"
#include "qatc/measure/batches.h"

namespace qatc {

/// Runs all of `data` through a module that was prepared for calibration, a batch at a time.
void calibrate(const eval::ScriptModule& prepared, const measure::Batches& data);

}  // namespace qatc
