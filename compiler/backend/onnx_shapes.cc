#include "compiler/backend/onnx_shapes.h"

#include "compiler/ir/specialize.h"

namespace qatc::backend {
namespace {

using Shapes = std::vector<Shape>;

/// One axis of one input.
struct Axis {
  size_t input;
  int64_t axis;
};

/// The shapes of the outputs, or nothing if the graph refuses these inputs.
std::optional<Shapes> results_for(const ir::Graph& graph, const Shapes& inputs) {
  try {
    const ir::Graph sized = ir::specialized(graph, inputs);
    Shapes shapes;
    for (const ir::Node* value : sized.output().operands()) shapes.push_back(value->type().shape);
    return shapes;
  } catch (const Error&) {
    return std::nullopt;
  }
}

bool has_examples_extents(const ir::Node& node) {
  const auto input = node.as<attrs::Input>();
  return input.example && node.type().is_float() &&
         input.sample_axis != attrs::Input::kNoSampleAxis;
}

/// `batch` gives the batch for that of the example.
Shapes example_shapes(const ir::Graph& graph, const std::function<int64_t(int64_t)>& batch) {
  Shapes shapes;
  for (const ir::Node* node : graph.inputs()) {
    const auto input = node->as<attrs::Input>();
    shapes.push_back(has_examples_extents(*node) ? input.example_with(batch(input.example_batch))
                                                 : node->type().shape);
  }
  return shapes;
}

/// Whether the graph takes its example's batch alone, as one with a loop over the samples does.
bool has_fixed_batch(const ir::Graph& graph) {
  const auto works = [&](const std::function<int64_t(int64_t)>& batch) {
    return results_for(graph, example_shapes(graph, batch)).has_value();
  };
  return !works([](int64_t n) { return n + 1; }) && !works([](int64_t n) { return 2 * n; }) &&
         !works([](int64_t n) { return n > 1 ? n - 1 : 3; });
}

/// The axes along which the graph takes twice or half the example's extent. Some can change only
/// together: the same axis of several inputs, or both sides of a square.
std::vector<Axis> free_axes(const ir::Graph& graph) {
  const Shapes example = example_shapes(graph, std::identity());
  std::vector<Axis> axes;
  for (const auto& [index, node] : llvm::enumerate(graph.inputs())) {
    for (int64_t axis = 0; has_examples_extents(*node) && axis < node->type().rank(); ++axis) {
      if (node->type().shape[axis] == kDynamic && axis != node->get(&attrs::Input::sample_axis))
        axes.push_back({index, axis});
    }
  }
  const std::optional<Shapes> usual = results_for(graph, example);
  if (!usual || axes.empty()) return {};
  // After `view(-1, 400)`, a larger image would pass for more samples.
  const int64_t batch = graph.inputs()[axes[0].input]->get(&attrs::Input::example_batch);
  const auto keeps_batch = [&](const Shape& before, const Shape& after) {
    return before.empty() || before[0] != batch || after[0] == batch;
  };
  const auto takes = [&](const Shapes& inputs) {
    const std::optional<Shapes> results = results_for(graph, inputs);
    return results && std::ranges::equal(*usual, *results, keeps_batch);
  };
  const auto extent = [&](Axis at) { return example[at.input][at.axis]; };
  const auto can_change = [&](const std::function<bool(Axis)>& changes) {
    Shapes twice = example;
    Shapes half = example;
    for (const Axis at : llvm::make_filter_range(axes, changes)) {
      twice[at.input][at.axis] *= 2;
      half[at.input][at.axis] = extent(at) > 1 ? extent(at) / 2 : 3;
    }
    return takes(twice) || takes(half);
  };
  std::vector<Axis> found;
  llvm::copy_if(axes, std::back_inserter(found), [&](Axis at) {
    return can_change(
               [&](Axis other) { return other.input == at.input && other.axis == at.axis; }) ||
           can_change([&](Axis other) { return other.axis == at.axis; }) ||
           can_change([&](Axis other) { return extent(other) == extent(at); });
  });
  return found;
}

}  // namespace

std::vector<Shape> onnx_input_shapes(const ir::Graph& graph, bool dynamic_size) {
  const bool is_fixed = has_fixed_batch(graph);
  Shapes shapes = example_shapes(graph, [&](int64_t n) { return is_fixed ? n : kDynamic; });
  if (!dynamic_size) return shapes;
  for (const auto [input, axis] : free_axes(graph)) shapes[input][axis] = kDynamic;
  return shapes;
}

}  // namespace qatc::backend
