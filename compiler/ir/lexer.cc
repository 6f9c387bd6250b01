#include "compiler/ir/lexer.h"

#include <llvm/ADT/StringExtras.h>

namespace qatc::ir {

char Lexer::peek() {
  while (position_ < text_.size()) {
    const char next = text_[position_];
    if (next != '#' && !llvm::isSpace(next)) return next;
    position_ = next == '#' ? std::min(text_.find('\n', position_), text_.size()) : position_ + 1;
  }
  return '\0';
}

bool Lexer::accept(std::string_view symbol) {
  peek();
  const bool found = text_.substr(position_).starts_with(symbol);
  if (found) position_ += symbol.size();
  return found;
}

void Lexer::expect(std::string_view symbol) {
  if (!accept(symbol)) unexpected(sformat("'{}'", symbol));
}

std::string_view Lexer::word() {
  peek();
  const llvm::StringRef found = llvm::StringRef(text_).substr(position_).take_while(
      [](char c) { return llvm::isAlnum(c) || llvm::StringRef("_.:+-").contains(c); });
  if (found.empty()) unexpected("a name or a number");
  position_ += found.size();
  return text_.substr(position_ - found.size(), found.size());
}

std::string Lexer::quoted() {
  expect("\"");
  std::string text;
  while (position_ < text_.size() && text_[position_] != '\n') {
    char next = text_[position_++];
    if (next == '"') return text;
    if (next == '\\' && position_ < text_.size()) {
      next = text_[position_++];
      if (next == 'n') next = '\n';
    }
    text += next;
  }
  fail("a string has no closing quote");
}

int64_t Lexer::line() const { return 1 + std::ranges::count(text_.substr(0, position_), '\n'); }

void Lexer::unexpected(std::string_view wanted) {
  const llvm::StringRef rest =
      llvm::StringRef(text_).substr(position_, 20).take_while(llvm::isPrint);
  fail("expected {}, but found {}", wanted, at_end() ? "the end" : sformat("'{}'", rest.str()));
}

std::string quote(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\' || c == '\n') quoted += '\\';
    quoted += c == '\n' ? 'n' : c;
  }
  return quoted + '"';
}

std::string float_text(double value) {
  const std::string text = sformat("{}", value);
  return is_integer_text(text) ? text + ".0" : text;
}

}  // namespace qatc::ir
