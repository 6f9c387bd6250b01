#pragma once

#include "qatc/report/findings.h"
#include "qatc/report/report.h"

namespace qatc::report {

/// With the keys of docs/command.md.
std::string to_json(const Report& report, const Findings& findings);

/// The part of that which is called "closeness".
std::string to_json(const mixed_precision::LastLook& look);

}  // namespace qatc::report
