#include "compiler/frontend/squeeze_checks.h"

#include <llvm/ADT/SetVector.h>

#include <set>

#include "compiler/eval/evaluator.h"
#include "compiler/eval/tensors.h"

namespace qatc::frontend {
namespace {

using ir::Node;
using ir::Op;
using Sizes = llvm::SetVector<Node*>;

/// Whether `squeezed` is `whole` without some of its axes of 1.
bool is_squeezed_form(const Tensor& whole, const Tensor& squeezed) {
  auto kept = squeezed.shape().begin();
  for (const int64_t extent : whole.shape()) {
    if (kept != squeezed.shape().end() && *kept == extent) {
      ++kept;
    } else if (extent != 1) {
      return false;
    }
  }
  return kept == squeezed.shape().end() && eval::nearly_equal(whole, squeezed);
}

/// Those of `sizes` that these inputs make 1, if the graph is right for the inputs nonetheless.
Sizes harmless_at(const ir::Graph& graph, const Sizes& sizes, const std::vector<Tensor>& inputs,
                  const std::function<ir::Graph(std::vector<Tensor>)>& import_at) {
  Sizes ones;
  std::vector<Tensor> results;
  try {
    results = eval::evaluate(graph, inputs, [&](const Node& node, const Tensor& value) {
      const auto size = llvm::find(sizes, &node);
      if (size != sizes.end() && value.values<int64_t>()[0] == 1) ones.insert(*size);
    });
  } catch (const Error&) {
    return {};
  }
  if (ones.empty()) return {};
  try {
    return llvm::equal(results, eval::evaluate(import_at(inputs), inputs), is_squeezed_form)
               ? ones
               : Sizes();
  } catch (const Error&) {
    return ones;  // PyTorch has no result there to differ from.
  }
}

}  // namespace

void check_squeezes(Recording& recording, std::span<const Tensor> example,
                    const std::function<ir::Graph(std::vector<Tensor>)>& import_at) {
  if (recording.kept_by_squeeze.empty()) return;
  ir::Graph& graph = recording.graph;
  const auto live = graph.live_nodes();
  Sizes doubtful;
  for (Node* size : recording.kept_by_squeeze) {
    if (live.contains(&size->input())) doubtful.insert(size);
  }
  std::set<std::pair<int64_t, int64_t>> axes;  // With their extents.
  for (const Tensor& input : example) {
    for (const auto [axis, extent] : llvm::enumerate(input.shape())) axes.emplace(axis, extent);
  }
  for (const auto& [axis, extent] : axes) {
    if (doubtful.empty() || extent < 2) continue;
    std::vector<Tensor> inputs(example.begin(), example.end());
    for (Tensor& input : inputs) {
      if (axis < std::ssize(input.shape()) && input.shape()[axis] == extent)
        input = eval::take(input, axis, {0});
    }
    doubtful.set_subtract(harmless_at(graph, doubtful, inputs, import_at));
  }
  Node& output = *std::prev(graph.end());
  for (Node* size : doubtful) {
    const auto add = [&](ir::NodeSpec spec) {
      spec.source = size->source();
      return graph.insert_before(output, std::move(spec));
    };
    Node* is_one = add({Op::SizeArithmetic,
                        {size, add(ir::NodeSpec::size(1))},
                        attrs::SizeArithmetic{SizeFunction::Eq}});
    add({Op::SizeCheck, {is_one}, attrs::Size{0}});
  }
}

}  // namespace qatc::frontend
