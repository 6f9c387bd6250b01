// Markup as a type of its own. Any other string that goes into it is escaped, so a name from the
// model cannot be anything but text.
#pragma once

#include "runtime/base/error.h"

namespace qatc::report {

class Html {
 public:
  Html() = default;

  /// `markup` is a literal, and its `{}` are filled as by std::format.
  template <class... Args>
  explicit Html(std::format_string<
                    const std::conditional_t<std::is_arithmetic_v<Args>, Args, std::string>&...>
                    markup,
                const Args&... args)
      : text_(sformat(markup, safe(args)...)) {}

  /// A literal in which braces are just braces.
  template <size_t kSize>
  static Html trusted(const char (&markup)[kSize]) {
    Html html;
    html.text_ = markup;
    return html;
  }

  Html& operator+=(const Html& more) {
    text_ += more.text_;
    return *this;
  }

  const std::string& text() const { return text_; }

 private:
  static std::string safe(const Html& html) { return html.text_; }
  static std::string safe(std::string_view text);
  static auto safe(auto number)
    requires std::is_arithmetic_v<decltype(number)>
  {
    return number;
  }

  std::string text_;
};

/// What `show` gives for each of `items`, one after the other.
template <class Range, class Show>
Html each(const Range& items, const Show& show) {
  Html all;
  for (const auto& item : items) all += show(item);
  return all;
}

}  // namespace qatc::report
