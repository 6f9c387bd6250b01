#include "qatc/measure/classifier.h"

#include <llvm/ADT/StringRef.h>

#include "compiler/eval/math.h"
#include "runtime/format/program.h"

namespace qatc::measure {
namespace {

using namespace math;

bool names_scores(llvm::StringRef name) {
  return llvm::any_of(std::array{"logit", "classif", "lm_head"},
                      [&](const char* word) { return name.contains_insensitive(word); });
}

std::optional<Classifier> as_classifier(const ir::Node& value, std::string_view name) {
  const int64_t rank = value.type().rank();
  if (!value.type().is_float() || rank < 2) return std::nullopt;
  if (value.is(ir::Op::Softmax)) {
    const auto softmax = value.as<attrs::Softmax>();
    // Images have their classes on axis 1; this is [batch, heads, queries, keys].
    const bool is_attention = rank == 4 && softmax.axis == 3;
    return is_attention ? std::nullopt : std::optional<Classifier>({softmax.axis, !softmax.log});
  }
  // Its own name, or its parent's if that is a Sequential, and not that of a wrapper of the model.
  const std::string module = value.source().module();
  const llvm::StringRef named = llvm::StringRef(module).rtrim(".0123456789");
  const bool ends_in_scores =
      value.def().has_weights() && names_scores(named.substr(named.rfind('.') + 1));
  if (!ends_in_scores && !names_scores(name)) return std::nullopt;
  return Classifier{rank == 4 ? 1 : rank - 1, false};
}

}  // namespace

Tensor Classifier::without_shift(const Tensor& scores) const {
  if (gives_probabilities || scores.shape()[axis] < 2) return scores;
  return scores - mean(scores, axis);
}

std::vector<OutputKind> kinds_of_outputs(const ir::Graph& graph) {
  const ir::Node& output = graph.output();
  std::vector<OutputKind> kinds;
  for (const auto& [value, name] : llvm::zip_equal(
           output.operands(), runtime::output_names(output.attributes(), output.operands().size())))
    kinds.push_back({name, as_classifier(*value, name)});
  return kinds;
}

}  // namespace qatc::measure
