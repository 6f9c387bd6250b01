#pragma once

#include <charconv>
#include <string>
#include <string_view>

#include "runtime/base/error.h"

namespace qatc::ir {

/// Reads the words of the text form and of expressions. `#` starts a comment.
class Lexer {
 public:
  explicit Lexer(std::string_view text) : text_(text) {}

  bool at_end() { return peek() == '\0' && position_ == text_.size(); }
  char peek();  ///< The next character that is no space, or '\0'.
  bool accept(std::string_view symbol);
  void expect(std::string_view symbol);

  /// A run of letters, digits and `_.:+-`, which may be a name or a number.
  std::string_view word();
  std::string quoted();

  template <class T>
  T number() {
    return to_number<T>(word());
  }

  template <class T>
  static T to_number(std::string_view digits) {
    T value{};
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
    if (error != std::errc() || end != digits.end()) fail("'{}' is no fitting number", digits);
    return value;
  }

  /// Calls `item` for each element of a list with commas, up to and with the symbol `close`.
  template <class Item>
  void list(std::string_view close, const Item& item) {
    if (accept(close)) return;
    do {
      item();
    } while (accept(","));
    expect(close);
  }

  int64_t line() const;

 private:
  [[noreturn]] void unexpected(std::string_view wanted);

  std::string_view text_;
  size_t position_ = 0;
};

/// `text` between quotes, as Lexer::quoted reads it back.
std::string quote(std::string_view text);

/// The shortest text that reads back as `value`, and never as an integer.
std::string float_text(double value);

inline bool is_integer_text(std::string_view word) {
  return word.find_first_not_of("-0123456789") == std::string_view::npos;
}

}  // namespace qatc::ir
