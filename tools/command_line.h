#pragma once

namespace qatc::tools {

/// Runs the subcommand that the arguments name, and gives its exit code.
int run_command_line(int argc, char** argv);

}  // namespace qatc::tools
