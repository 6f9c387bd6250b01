#pragma once

#include "tools/command.h"

namespace qatc::tools {

/// Prints a script that completes the subcommands, flags and choices of `app` in a shell.
std::unique_ptr<Command> completion_command(const CLI::App& app);

}  // namespace qatc::tools
