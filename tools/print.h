// What the command says: to people, or as JSON lines to the Python package.
#pragma once

#include <string_view>

namespace qatc::tools {

/// From now on all that is printed or logged goes to stdout, each as a line {"KIND": "TEXT"}. The
/// kinds are those given to `print`, and "note", "warning" and "error".
void print_json_lines();
bool prints_json_lines();

/// Writes a result to stdout.
void print(std::string_view text, std::string_view kind = "output");

void print_error(std::string_view message);

}  // namespace qatc::tools
