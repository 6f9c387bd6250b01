#include "qatc/tuning/reduce_range.h"

#include <llvm/ADT/MapVector.h>
#include <llvm/ADT/STLExtras.h>

#include "compiler/ir/rounding.h"
#include "compiler/support/log.h"
#include "qatc/measure/sensitivity.h"
#include "qatc/tuning/fit_weights.h"
#include "runtime/kernels/paired_bytes.h"

namespace qatc::tuning {
namespace {

using ir::Node;
namespace paired_bytes = runtime::paired_bytes;

constexpr int32_t kReducedBits = paired_bytes::kTokenBits;

/// The noise that a bit less adds, as a multiple of what there is. Pair-safe weights have given up
/// some of that bit already.
constexpr double kAddedByTokens = 3;
constexpr double kAddedByWeights = 1.5;

bool is_token_linear(const Node& node) {
  return node.is(ir::Op::Linear) && ir::rounds_tokens(node);
}

/// Other bits than the default's are the user's choice.
bool may_reduce(const ir::Graph& graph, const Node& layer) {
  const auto weights = layer.as<attrs::WeightScheme>();
  return is_large_token_layer(layer) && layer.get(&attrs::TokenScheme::bits) == 8 &&
         weights.bits == 8 && weights.pair_safe && may_round_alone(graph, layer);
}

}  // namespace

bool is_large_token_layer(const Node& layer) {
  if (!is_token_linear(layer) || layer.input().type().rank() < 3) return false;
  const Shape& weight = layer.operand(1)->type().shape;
  return weight[0] >= paired_bytes::kLeastOutputs && weight[1] >= paired_bytes::kLeastInputs;
}

RangeReducer::RangeReducer(const Tuned& tuned, const measure::Batches& batches)
    : exact_(tuned.exact) {
  llvm::MapVector<const Node*, Readers> readers;  // By what they read.
  for (const Node& layer : llvm::make_filter_range(exact_, is_token_linear))
    readers[&layer.input()].layers.push_back(&layer);
  readers.remove_if([&](const auto& entry) {
    return !llvm::all_of(entry.second.layers,
                         [&](const Node* layer) { return may_reduce(exact_, *layer); });
  });
  if (readers.empty()) return;
  const auto sensitivity = measure::Sensitivity::of(exact_, tuned.fitted, batches);
  for (const measure::LayerNoise& noise : sensitivity.layers) {
    noise_ += noise.total();
    auto* const found = readers.find(&noise.layer->input());
    if (found == readers.end() || !is_token_linear(*noise.layer)) continue;
    found->second.added_noise +=
        kAddedByTokens * noise.from_inputs + kAddedByWeights * noise.from_weights;
    found->second.work += noise.work;
  }
  llvm::copy_if(llvm::make_second_range(readers), std::back_inserter(ranked_),
                [](const Readers& each) { return each.work > 0; });
  std::ranges::stable_sort(ranked_, {}, &Readers::price);
}

std::vector<const Node*> RangeReducer::cheapest_layers(double growth) const {
  std::vector<const Node*> layers;
  for (double left = (growth - 1) * noise_; const Readers& each : ranked_) {
    const bool fits = each.added_noise <= left;
    log_debug(sformat("  {}: {} bits", each.layers[0]->describe(), fits ? kReducedBits : 8));
    if (!fits) continue;
    left -= each.added_noise;
    llvm::append_range(layers, each.layers);
  }
  return layers;
}

std::optional<Tuned> RangeReducer::reduced(double growth, const Statistics& statistics) const {
  const std::vector<const Node*> layers = cheapest_layers(growth);
  if (layers.empty()) return std::nullopt;
  ir::Graph exact = exact_.clone();
  Statistics seen;
  for (auto [layer, twin] : llvm::zip_equal(exact_, exact)) {
    if (statistics.layers.contains(&layer))
      seen.layers.emplace(&twin, statistics.layers.at(&layer));
    if (!llvm::is_contained(layers, &layer)) continue;
    exact.set_attribute(twin, &attrs::TokenScheme::bits, kReducedBits);
    exact.set_attribute(twin, &attrs::WeightScheme::bits, kReducedBits);
    seen.layers.at(&twin).lost = {};  // It is the mean error of tokens with 8 bits.
  }
  ir::Graph fitted = fit_weights(exact, seen, Search::NearestPlane);
  return Tuned{std::move(exact), std::move(fitted)};
}

}  // namespace qatc::tuning
