#include "compiler/ir/expr.h"

#include "compiler/ir/lexer.h"

namespace qatc::ir {
namespace {

using Kind = Expr::Kind;

Expr read(Lexer& lexer, int depth) {
  if (depth > 64) fail("an expression nests more than 64 deep");
  Expr expr;
  const auto read_items = [&](Kind kind, std::string_view close) {
    expr.kind = kind;
    lexer.list(close, [&] { expr.items.push_back(read(lexer, depth + 1)); });
    return expr;
  };
  if (lexer.accept("[")) return read_items(Kind::List, "]");
  if (lexer.accept("$")) return {.kind = Kind::Operand, .integer = lexer.number<uint16_t>()};
  if (lexer.peek() == '"') return {.kind = Kind::String, .text = lexer.quoted()};

  const std::string_view word = lexer.word();
  if (lexer.accept("=")) {
    expr = read(lexer, depth + 1);
    expr.keyword = word;
    return expr;
  }
  if (lexer.accept("(")) {
    expr.text = word;
    return read_items(Kind::Call, ")");
  }
  if (word == "none") return expr;
  if (word == "true" || word == "false") return {.kind = Kind::Bool, .integer = word == "true"};
  if (is_integer_text(word)) return {.kind = Kind::Int, .integer = Lexer::to_number<int64_t>(word)};
  return {.kind = Kind::Float, .real = Lexer::to_number<double>(word)};
}

std::string print_value(const Expr& expr) {
  const auto items = [&] {
    return join(expr.items, ", ", [](const Expr& e) { return e.print(); });
  };
  switch (expr.kind) {
    case Kind::Bool:
      return expr.integer ? "true" : "false";
    case Kind::Int:
      return std::to_string(expr.integer);
    case Kind::Float:
      return float_text(expr.real);
    case Kind::String:
      return quote(expr.text);
    case Kind::Operand:
      return sformat("${}", expr.integer);
    case Kind::List:
      return sformat("[{}]", items());
    case Kind::Call:
      return sformat("{}({})", expr.text, items());
    case Kind::None:
      break;
  }
  return "none";
}

}  // namespace

Expr Expr::parse(std::string_view text) {
  Lexer lexer(text);
  Expr expr = read(lexer, 0);
  if (!lexer.at_end()) fail("the expression '{}' goes on after its end", text);
  return expr;
}

std::string Expr::print() const {
  return (keyword.empty() ? "" : keyword + "=") + print_value(*this);
}

Expr Expr::applied_to(const Expr& value) const {
  Expr result = kind == Kind::Operand ? value : *this;
  result.keyword = keyword;
  for (size_t i = 0; i < items.size(); ++i) result.items[i] = items[i].applied_to(value);
  return result;
}

size_t Expr::operand_count() const {
  size_t count = kind == Kind::Operand ? integer + 1 : 0;
  for (const Expr& item : items) count = std::max(count, item.operand_count());
  return count;
}

}  // namespace qatc::ir
