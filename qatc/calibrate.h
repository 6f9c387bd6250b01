#pragma once

#include "compiler/eval/script_module.h"
#include "qatc/measure/batches.h"

namespace qatc {

/// Small enough to stay in the cache, large enough to keep the threads busy.
constexpr int64_t kCalibrationBatch = 8;

/// Runs all of `data` through a module that was prepared for calibration, a batch at a time.
void calibrate(const eval::ScriptModule& prepared, const measure::Batches& data);

}  // namespace qatc
