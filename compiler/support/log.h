// Messages on stderr, through the spdlog logger named "qatc". A program that registers a logger of
// that name first gets them there.
#pragma once

#include <functional>
#include <string_view>

namespace qatc {

enum class Verbosity : unsigned char { Quiet, Normal, Verbose };

void set_verbosity(Verbosity verbosity);
Verbosity verbosity();

/// From now on each message goes to `sink`, with its kind: "note" or "warning".
void redirect_log(std::function<void(std::string_view kind, std::string_view message)> sink);

void log_debug(std::string_view message);
void log_info(std::string_view message);
void log_warning(std::string_view message);

}  // namespace qatc
