#include "compiler/rewrite/matcher.h"

namespace qatc::rewrite {

using ir::Node;

Matcher Matcher::where(Test more) const {
  return Matcher(
      [test = test_, more = std::move(more)](Node& node) { return test(node) && more(node); });
}

Matcher Matcher::of(Matcher input) const {
  return where([input = std::move(input)](Node& node) {
    return node.operand(0) && input.matches(node.input());
  });
}

Matcher Matcher::of_all(Matcher input) const {
  return where([input = std::move(input)](Node& node) {
    const auto data = node.data_operands();
    return !data.empty() &&
           llvm::all_of(data, [&](Node* operand) { return input.matches(*operand); });
  });
}

Matcher Matcher::as(Node*& slot) const {
  return where([&slot](Node& node) {
    slot = &node;
    return true;
  });
}

Matcher any() {
  return Matcher([](Node&) { return true; });
}

Matcher op(ir::Op op) {
  return Matcher([op](Node& node) { return node.is(op) && !node.is_quantized(); });
}

Matcher op_where(bool (*test)(const ir::OpDef&)) {
  return Matcher([test](Node& node) { return test(node.def()) && !node.is_quantized(); });
}

}  // namespace qatc::rewrite
