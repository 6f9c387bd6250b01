#include "tools/print.h"

#include <iostream>
#include <nlohmann/json.hpp>

#include "compiler/support/log.h"
#include "runtime/base/error.h"

namespace qatc::tools {
namespace {

bool json_lines = false;

void write_line(std::string_view kind, std::string_view text) {
  const nlohmann::json line = {{kind, text}};
  std::cout << line.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace) << '\n'
            << std::flush;
}

}  // namespace

void print_json_lines() {
  json_lines = true;
  redirect_log(write_line);
}

bool prints_json_lines() { return json_lines; }

void print(std::string_view text, std::string_view kind) {
  if (json_lines) {
    write_line(kind, text);
  } else {
    std::cout << text << std::flush;
  }
  if (!std::cout) fail("cannot write to stdout");
}

void print_error(std::string_view message) {
  if (json_lines) return write_line("error", message);
  std::cerr << "qatc: " << message << "\n";
}

}  // namespace qatc::tools
