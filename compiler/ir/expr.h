#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace qatc::ir {

/// A tree of calls, lists and literals over a node's operands: `aten::add.Tensor($0, $1, alpha=3)`.
/// Besides LibTorch's ops it can call `item(sequence, index)`, `tuple(...)`, `dict(key, value,
/// ...)` and `device()`, which is wherever the model runs.
struct Expr {
  enum class Kind : uint8_t { None, Bool, Int, Float, String, Operand, List, Call };

  Kind kind = Kind::None;
  int64_t integer = 0;  ///< Of a Bool or an Int, or the index of an Operand.
  double real = 0;
  std::string text;  ///< A String, or the name of a Call.
  std::vector<Expr> items;
  std::string keyword;  ///< The name of this argument, if it can only be given by name.

  static Expr parse(std::string_view text);
  static Expr call(std::string name, std::vector<Expr> arguments) {
    return {.kind = Kind::Call, .text = std::move(name), .items = std::move(arguments)};
  }

  std::string print() const;

  /// One more than the highest operand index in the tree.
  size_t operand_count() const;

  /// The tree with `value` in place of every operand.
  Expr applied_to(const Expr& value) const;
  /// The name of a Call without its overload: "aten::add".
  std::string_view function() const { return std::string_view(text).substr(0, text.find('.')); }
};

}  // namespace qatc::ir
