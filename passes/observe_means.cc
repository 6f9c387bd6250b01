#include "passes/observe_means.h"

#include "compiler/ir/rounding.h"

namespace qatc::passes {

void observe_means(ir::Graph& graph) {
  using ir::Node;
  for (size_t count = 0; Node& layer : graph) {
    if (!layer.def().accumulates() || !layer.has(&attrs::WeightScheme::bits) ||
        ir::rounds_tokens(layer) || ir::observes_channels(layer.input()))
      continue;
    const int64_t columns = layer.operand(1)->type().shape[1];
    if (columns == kDynamic) continue;
    const auto state = [&](std::string_view name, const Tensor& first) {
      ir::NodeSpec spec = ir::NodeSpec::constant(first);
      spec.attributes.set(
          attrs::Constant{sformat("{}{}.{}", ir::kChannelMeanPrefix, count, name), false, first});
      return graph.insert_before(layer, std::move(spec));
    };
    const Tensor sums(DType::F32, {columns * layer.get(&attrs::Conv::groups) + 1});
    Node* observer = graph.insert_before(
        layer,
        {.op = ir::Op::Observe,
         .operands = {&layer.input(), state("range", Tensor::of<float>({2}, {INFINITY, -INFINITY})),
                      state("sums", sums)},
         .attributes = attrs::Marker{.observer = std::string(ir::kChannelMeanObserver)},
         .source = layer.source()});
    graph.set_operand(layer, 0, *observer);
    ++count;
  }
}

}  // namespace qatc::passes
