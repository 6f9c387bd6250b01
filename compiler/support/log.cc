#include "compiler/support/log.h"

#include <spdlog/sinks/callback_sink.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

namespace qatc {
namespace {

constexpr std::string_view kWarning = "warning: ";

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

void redirect_log(std::function<void(std::string_view, std::string_view)> sink) {
  logger().sinks() = {std::make_shared<spdlog::sinks::callback_sink_mt>(
      [sink = std::move(sink)](const spdlog::details::log_msg& entry) {
        const std::string_view text(entry.payload.data(), entry.payload.size());
        if (entry.level == spdlog::level::warn)
          return sink("warning", text.substr(kWarning.size()));
        sink("note", text);
      })};
}

void log_debug(std::string_view message) { logger().debug(message); }
void log_info(std::string_view message) { logger().info(message); }
void log_warning(std::string_view message) { logger().warn("{}{}", kWarning, message); }

}  // namespace qatc
