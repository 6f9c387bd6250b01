#include "passes/pipelines.h"

#include "compiler/support/names.h"
#include "passes/centre_keys.h"
#include "passes/choose_ranges.h"
#include "passes/correct_bias.h"
#include "passes/expose_fusions.h"
#include "passes/fold_affine.h"
#include "passes/fold_bn.h"
#include "passes/fold_constants.h"
#include "passes/fold_layer_scales.h"
#include "passes/freeze_bn.h"
#include "passes/fuse.h"
#include "passes/fuse_attention.h"
#include "passes/insert_observers.h"
#include "passes/keep_wide_values.h"
#include "passes/lower.h"
#include "passes/merge_projections.h"
#include "passes/observe_means.h"
#include "passes/place_quantize.h"
#include "passes/quantize_tokens.h"
#include "passes/quantize_weights.h"
#include "passes/recognize_activations.h"
#include "passes/recognize_rms_norms.h"
#include "passes/rewrite_adds.h"
#include "passes/share_masks.h"
#include "passes/shrink_masks.h"
#include "passes/simplify.h"
#include "passes/skip_unread_tokens.h"
#include "passes/split_attention.h"
#include "passes/split_transposed.h"
#include "passes/unflatten_tokens.h"
#include "passes/unfold_convolutions.h"

namespace qatc::passes {
namespace {

using rewrite::Pass;
using rewrite::PassManager;

std::vector<Pass> all_passes(const QConfigMapping& mapping) {
  std::vector<Pass> passes = prepare_pipeline(mapping, Purpose::Calibration).passes();
  passes.push_back(prepare_pipeline(mapping, Purpose::Training).passes().back());
  llvm::append_range(passes, convert_pipeline().passes());
  return passes;
}

}  // namespace

PassManager prepare_pipeline(const QConfigMapping& mapping, Purpose purpose) {
  const Pass observers{"insert-observers",
                       [mapping](ir::Graph& graph) { insert_observers(graph, mapping); }};
  const Pass fake_quant{"insert-fake-quant",
                        [mapping](ir::Graph& graph) { insert_fake_quant(graph, mapping); }};
  const auto above_low_effort = [&](void (*run)(ir::Graph&)) {
    return mapping.effort() == Effort::Low ? +[](ir::Graph&) {} : run;
  };
  std::vector<Pass> passes = {
      {"simplify", simplify},
      {"fold-affine", fold_affine},
      {"fuse", fuse},
      {"fuse-attention", [=](ir::Graph& graph) { fuse_attention(graph, mapping, purpose); }},
      {"shrink-masks", shrink_masks},
      {"keep-wide-values", above_low_effort(keep_wide_values)},
      purpose == Purpose::Training ? fake_quant : observers,
  };
  if (purpose == Purpose::Calibration)
    passes.push_back({"observe-means", above_low_effort(observe_means)});
  return PassManager(std::move(passes));
}

PassManager fold_pipeline() {
  return PassManager({
      {"choose-ranges", choose_ranges},
      {"freeze-bn", freeze_bn},
      {"fold-constants", fold_constants},
      {"fold-bn", fold_bn},
      {"centre-keys", centre_keys},
  });
}

PassManager lower_pipeline() {
  return PassManager({
      {"correct-bias", correct_bias},
      {"place-quantize", place_quantize},
      {"unfold-convolutions", unfold_convolutions},
      {"quantize-tokens", quantize_tokens},
      {"quantize-weights", quantize_weights},
      {"rewrite-adds", rewrite_adds},
      {"lower", lower},
      {"split-transposed", split_transposed},
      {"recognize-activations", recognize_activations},
      {"recognize-rms-norms", recognize_rms_norms},
      {"unflatten-tokens", unflatten_tokens},
      {"share-masks", share_masks},
      {"skip-unread-tokens", skip_unread_tokens},
      {"split-attention", split_attention},
      {"merge-projections", merge_projections},
      {"fold-layer-scales", fold_layer_scales},
      {"expose-fusions", expose_fusions},
  });
}

PassManager convert_pipeline() {
  std::vector<Pass> passes = fold_pipeline().passes();
  llvm::append_range(passes, lower_pipeline().passes());
  return PassManager(std::move(passes));
}

PassManager named_pipeline(std::span<const std::string> names, const QConfigMapping& mapping) {
  const std::vector<Pass> known = all_passes(mapping);
  std::vector<Pass> chosen;
  for (const std::string& name : names) {
    const auto found = std::ranges::find(known, name, &Pass::name);
    if (found == known.end()) fail("there is no pass '{}'{}", name, suggestion(name, pass_names()));
    chosen.push_back(*found);
  }
  return PassManager(std::move(chosen));
}

std::vector<std::string> pass_names() {
  std::vector<std::string> names;
  for (const Pass& pass : all_passes({})) names.push_back(pass.name);
  return names;
}

}  // namespace qatc::passes
