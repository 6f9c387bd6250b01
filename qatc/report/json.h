#pragma once

#include "qatc/report/findings.h"
#include "qatc/report/report.h"

namespace qatc::report {

/// With the keys of docs/command.md.
std::string to_json(const Report& report, const Findings& findings);

}  // namespace qatc::report
