#pragma once

#include "runtime/format/program.h"

namespace qatc::test {

/// Loads a program, plans it, and runs it on small inputs. Returns whether it ran: a refusal is
/// fine, and so is a program that would take long.
bool exercise(const runtime::Program& program, std::string_view isa = {});

}  // namespace qatc::test
