#include "compiler/support/log.h"

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

namespace qatc {
namespace {

spdlog::logger& logger() {
  static const auto instance = [] {
    if (auto own = spdlog::get("qatc")) return own;
    auto made = spdlog::stderr_logger_mt("qatc");
    made->set_pattern("%v");
    return made;
  }();
  return *instance;
}

}  // namespace

void set_verbosity(Verbosity verbosity) {
  logger().set_level(verbosity == Verbosity::Quiet     ? spdlog::level::warn
                     : verbosity == Verbosity::Verbose ? spdlog::level::debug
                                                       : spdlog::level::info);
}

Verbosity verbosity() {
  if (logger().should_log(spdlog::level::debug)) return Verbosity::Verbose;
  return logger().should_log(spdlog::level::info) ? Verbosity::Normal : Verbosity::Quiet;
}

void log_debug(std::string_view message) { logger().debug(message); }
void log_info(std::string_view message) { logger().info(message); }
void log_warning(std::string_view message) { logger().warn("warning: {}", message); }

}  // namespace qatc
