#include "qatc/tuning/statistics.h"

#include "compiler/eval/evaluator.h"
#include "compiler/eval/math.h"
#include "compiler/eval/token_ops.h"
#include "compiler/ir/rounding.h"
#include "qatc/progress.h"
#include "qatc/tuning/patches.h"
#include "qatc/value_keys.h"

namespace qatc::tuning {
namespace {

using namespace math;

using ir::Node;
using ir::Op;

bool is_layer(const Node& node) {
  return node.def().accumulates() && node.has(&attrs::WeightScheme::bits);
}

/// The bits of a layer's tokens, or 0 if its input has a static range.
int32_t token_bits(const Node& layer) {
  return layer.is(Op::Linear) && ir::rounds_tokens(layer) ? layer.get(&attrs::TokenScheme::bits)
                                                          : 0;
}

/// For one layer in two graphs. Tokens in another basis have other weights.
bool see_alike(const Node& layer, const Node& twin) {
  return ir::rounds_tokens(layer) == ir::rounds_tokens(twin) &&
         token_bits(layer) == token_bits(twin) &&
         (!ir::rounds_tokens(twin) || layer.operand(1)->value() == twin.operand(1)->value());
}

/// Empty ones for each marker, by channel where its channels can be scaled.
std::map<const Node*, Peaks> peaks_for(ir::Graph& folded) {
  std::map<const Node*, Peaks> peaks;
  for (const passes::ChannelGroup& group : passes::channel_groups(folded)) {
    for (const auto& [marker, axis] : group.markers) peaks.try_emplace(marker, axis);
  }
  for (const Node& node : folded) {
    if (node.is(Op::FakeQuant)) peaks.try_emplace(&node, std::nullopt);
  }
  return peaks;
}

/// Linear layers on one input, as those for queries, keys and values, have the same statistics.
const Node* first_alike(const Node& layer) {
  const Node* first = &layer;
  if (!layer.is(Op::Linear)) return first;
  for (auto at = layer.getIterator(); &*at != &layer.input(); --at) {
    if (at->is(Op::Linear) && is_layer(*at) && &at->input() == &layer.input() &&
        token_bits(*at) == token_bits(layer))
      first = &*at;
  }
  return first;
}

void add_input(Statistics::Layer& seen, const Node& layer, const Tensor& input, int64_t places,
               uint64_t seed) {
  const Patches patches(layer);
  std::mt19937_64 random(seed);
  const Tensor drawn = patches.at(input, patches.draw(input.shape(), places, random));
  seen.inputs.add(drawn);
  if (token_bits(layer) == 0 || drawn.size() == 0) return;
  if (seen.lost.size() == 0) seen.lost = Tensor(DType::F32, {1, 1, drawn.shape()[2]});
  add_to(seen.lost, sum(drawn - eval::round_operand(layer, 0, drawn), 1));
}

}  // namespace

Statistics Statistics::of(ir::Graph& folded, const measure::Batches& batches, Detail detail) {
  Statistics found{peaks_for(folded)};
  for (const Node& node : folded) {
    if (is_layer(node) && first_alike(node) == &node)
      found.layers.try_emplace(&node, Moments(node, detail.block_depth));
  }
  const int64_t places = ceil_div(detail.places, static_cast<int64_t>(batches.count()));
  Progress progress("gathering statistics", static_cast<int64_t>(batches.count()));
  for (size_t i = 0; i < batches.count(); ++i) {
    eval::Interpreter run(folded, batches[i], eval::Markers::Off);
    for (const Node& node : folded) {
      if (node.is(Op::FakeQuant)) found.peaks.at(&node).add_batch(run.run_to(node)[0]);
      if (const auto layer = found.layers.find(&node); layer != found.layers.end())
        add_input(layer->second, node, run.run_to(node)[0], places, i);
    }
    progress.advance(1);
  }
  for (const Node& node : folded) {
    if (is_layer(node)) found.layers.try_emplace(&node, found.layers.at(first_alike(node)));
  }
  return found;
}

void Statistics::add_peaks(const ir::Graph& folded, const measure::Batches& batches) {
  for (size_t i = 0; i < batches.count() && !peaks.empty(); ++i) {
    eval::Interpreter run(folded, batches[i], eval::Markers::Off);
    for (const Node& node : folded) {
      if (node.is(Op::FakeQuant)) peaks.at(&node).add_batch(run.run_to(node)[0]);
    }
  }
}

std::optional<Statistics> Statistics::moved(const ir::Graph& from, ir::Graph& to) const {
  std::map<uint64_t, const Node*> old;
  for (const auto [node, key] : value_keys(from)) old[key] = node;
  const auto keys = value_keys(to);
  Statistics found{peaks_for(to)};
  for (auto& [marker, wanted] : found.peaks) {
    const auto known = peaks.find(old[keys.at(marker)]);
    if (known == peaks.end() || (wanted.axis() && wanted.axis() != known->second.axis()))
      return std::nullopt;
    wanted = known->second;
  }
  for (const Node& node : llvm::make_filter_range(to, is_layer)) {
    const auto known = layers.find(old[keys.at(&node)]);
    if (known == layers.end() || !see_alike(*known->first, node)) return std::nullopt;
    found.layers.try_emplace(&node, known->second);
  }
  return found;
}

void Statistics::rescale(const passes::ChannelGroup& group, std::span<const float> factors) {
  for (const auto& marker : group.markers) peaks.at(marker.node).rescale(factors);
  for (const Node* consumer : group.consumers) {
    const auto layer = layers.find(consumer);
    if (layer == layers.end()) continue;
    layer->second.inputs.rescale(factors);
    layer->second.lost =
        {};  // The mean rounding error of tokens no longer holds once their channels are scaled.
  }
}

}  // namespace qatc::tuning
