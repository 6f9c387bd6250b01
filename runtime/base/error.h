#pragma once

#include <format>
#include <stdexcept>
#include <string>
#include <string_view>

#include "runtime/base/exception.h"

namespace qatc {

namespace detail {
std::string vformat(std::string_view pattern, std::format_args args);
[[noreturn]] void assertion_failed(const char* condition, const char* file, int line);
}  // namespace detail

/// std::format with its machinery compiled once, not in every file.
template <class... Args>
std::string sformat(std::format_string<const Args&...> pattern, const Args&... args) {
  return detail::vformat(pattern.get(), std::make_format_args(args...));
}

template <class... Args>
[[noreturn]] void fail(std::format_string<const Args&...> pattern, const Args&... args) {
  throw Error(sformat(pattern, args...));
}

/// Runs `action`, and puts `place` in front of the message of an Error that it throws.
template <class Action>
decltype(auto) at_place(std::string_view place, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    fail("{}: {}", place, error.what());
  }
}

/// The texts that `show` gives for `items`, with `separator` between them.
template <class Range, class Show>
std::string join(const Range& items, std::string_view separator, const Show& show) {
  std::string text;
  std::string_view gap;
  for (const auto& item : items) {
    text += gap;
    text += show(item);
    gap = separator;
  }
  return text;
}

template <class Range>
std::string join(const Range& items, std::string_view separator) {
  return join(items, separator, [](const auto& item) { return sformat("{}", item); });
}

}  // namespace qatc

#define QATC_ASSERT(condition) \
  ((condition) ? void() : ::qatc::detail::assertion_failed(#condition, __FILE__, __LINE__))
