#include "passes/merge_projections.h"

#include <llvm/ADT/MapVector.h>
#include <llvm/ADT/SetVector.h>

#include "passes/token_layer.h"
#include "passes/weight_scales.h"

namespace qatc::passes {
namespace {

using ir::Node;
using ir::NodeSpec;
using ir::Op;
using Layers = llvm::SmallSetVector<Node*, 3>;

/// The linear layer on tokens whose result `value` is, but for how its elements are arranged.
Node* projection_behind(Node* value) {
  while (value->def().rule == ir::QuantRule::Inherited) value = &value->input();
  return is_token_layer(*value) && value->activation() == Activation::None ? value : nullptr;
}

Tensor stacked(const Layers& layers, Tensor (*part_of)(const Node&)) {
  Shape shape = part_of(*layers[0]).shape();
  shape[0] = 0;
  for (const Node* layer : layers) shape[0] += part_of(*layer).shape()[0];
  Tensor whole(part_of(*layers[0]).dtype(), shape);
  for (std::byte* to = whole.data(); const Node* layer : layers) {
    const Tensor part = part_of(*layer);
    to = std::copy_n(part.data(), part.bytes(), to);
  }
  return whole;
}

class Merger {
 public:
  explicit Merger(ir::Graph& graph) : graph_(graph) {}

  void merge(const Layers& layers) {
    // The tokens exist before any of the layers, so the product can stand right behind them.
    Node& tokens = layers[0]->input();
    Node& place = *std::next(tokens.getIterator());
    NodeSpec spec = layers[0]->spec();
    spec.operands = {&tokens, weight(layers),
                     graph_.insert_before(place, NodeSpec::constant(stacked(layers, bias_of)))};
    for (const Node* layer : layers) spec.source.absorb(layer->source());
    Node* product = graph_.insert_before(place, std::move(spec));

    const auto size = [&](int64_t value) {
      return graph_.insert_before(place, NodeSpec::size(value));
    };
    for (int64_t first = 0; Node* layer : layers) {
      const int64_t end = first + layer->type().shape.back();
      graph_.replace_uses(
          *layer,
          *graph_.insert_before(place, {.op = Op::Slice,
                                        .operands = {product, size(first), size(end)},
                                        .attributes = attrs::Slice{product->type().rank() - 1},
                                        .source = layer->source()}));
      first = end;
    }
  }

 private:
  /// Blocks that share their weights, as ALBERT's do, share the merged one too.
  Node* weight(const Layers& layers) {
    std::vector<const Node*> parts;
    Quantization q{.bits = 0};
    for (const Node* layer : layers) {
      const Type& type = parts.emplace_back(layer->operand(1))->type();
      for (int64_t c = 0; c < type.shape[0]; ++c) q.scales.push_back(type.quant().scale(c));
      q.bits = std::max(q.bits, type.quant().bits);
    }
    Node*& merged = weights_[parts];
    const auto weight_of = [](const Node& layer) { return layer.operand(1)->value(); };
    if (!merged)
      merged =
          graph_.insert_before(*graph_.begin(), NodeSpec::constant(stacked(layers, weight_of), q));
    return merged;
  }

  ir::Graph& graph_;
  std::map<std::vector<const Node*>, Node*> weights_;
};

}  // namespace

void merge_projections(ir::Graph& graph) {
  Merger merger(graph);
  for (const Node& node : graph) {
    if (!node.is(Op::Attention)) continue;
    llvm::MapVector<const Node*, Layers> by_input;
    for (Node* operand : node.operands().take_front(3)) {
      if (Node* layer = projection_behind(operand)) by_input[&layer->input()].insert(layer);
    }
    for (const Layers& layers : llvm::make_second_range(by_input)) {
      if (layers.size() > 1) merger.merge(layers);
    }
  }
  graph.erase_dead_nodes();
}

}  // namespace qatc::passes
