#include "compiler/frontend/aten_call.h"

#include "compiler/frontend/importers/importers.h"
#include "compiler/support/names.h"

namespace qatc::frontend {
namespace {

const auto& importer_table() {
  static const auto table = [] {
    std::map<std::string, Node* (*)(const Arguments&), std::less<>> all;
    for (const auto family :
         {arithmetic_importers, convolution_importers, function_importers, indexing_importers,
          movement_importers, normalization_importers, product_importers, recurrent_importers,
          reduction_importers, scatter_importers, spatial_importers}) {
      for (const auto& [names, import] : family()) {
        for (const std::string_view name : names)
          QATC_ASSERT(all.emplace(sformat("aten::{}", name), import).second);
      }
    }
    return all;
  }();
  return table;
}

Node* import_natively(Builder& builder, const AtenCall& call) {
  const auto found = importer_table().find(call.expr.function());
  Arguments::require(found != importer_table().end(), "it has no kernel");
  const auto is_empty = [](const AtenCall::Operand& operand) {
    return element_count(operand.example) == 0;
  };
  // From an empty operand, the runtime can give an empty result, or the other operands' elements.
  const bool passes_on_others = is_any_of(
      call.expr.function(),
      {"aten::cat", "aten::concat", "aten::concatenate", "aten::index_add", "aten::index_put"});
  Arguments::require(element_count(call.example) == 0 || passes_on_others ||
                         llvm::none_of(call.operands, is_empty),
                     "one of its tensors is empty");
  Node* node = found->second(Arguments(builder, call));
  Arguments::require(node->type().dtype == call.dtype,
                     sformat("it has no kernel for {}", name_of(call.dtype)));
  QATC_ASSERT(node->type().admits(call.example));
  return node;
}

}  // namespace

Node* import_call(Builder& builder, const AtenCall& call) {
  NodeSpec spec{Op::Aten, {}, attrs::Call{call.result().print()}, {call.dtype, call.example}};
  for (const AtenCall::Operand& operand : call.operands) spec.operands.push_back(operand.node);
  // A constant expression keeps its exact shape, and is folded once training cannot change it.
  if (llvm::none_of(spec.operands, [&](Node* node) { return builder.depends_on_input(node); })) {
    return builder.add(std::move(spec));
  }
  try {
    return import_natively(builder, call);
  } catch (const Arguments::Unsupported& unsupported) {
    spec.attributes.set(&attrs::KeptFloat::reason, unsupported.reason);
  }
  std::ranges::fill(spec.type.shape, kDynamic);
  return builder.add(std::move(spec));
}

std::vector<std::string> imported_functions() {
  const auto names = llvm::make_first_range(importer_table());
  return {names.begin(), names.end()};
}

}  // namespace qatc::frontend
