#include "qatc/tuning/layer_sampler.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/Sequence.h>

#include "compiler/eval/math.h"
#include "qatc/tuning/random_warp.h"

namespace qatc::tuning {
namespace {

using namespace math;
using ir::Node;

/// The residual that the layer's result is added to, if that add is its only user. Otherwise null.
const Node* shortcut_of(const Node& layer) {
  const auto only_user = [](const Node* node) {
    return node->users().size() == 1 ? node->users().front() : nullptr;
  };
  const Node* term = &layer;
  if (only_user(term) && only_user(term)->is(ir::Op::FakeQuant)) term = only_user(term);
  const Node* sum = only_user(term);
  if (layer.activation() != Activation::None || !sum || !sum->is(ir::Op::Add) ||
      sum->get(&attrs::Add::alpha) != 1)
    return nullptr;
  return sum->operand(sum->operand(0) == term ? 1 : 0);
}

}  // namespace

LayerSampler::LayerSampler(const ir::Graph& exact, const ir::Graph& rounded,
                           measure::Batches batches, Limits limits)
    : exact_(exact),
      rounded_(rounded),
      batches_(std::move(batches)),
      least_runs_(batches_.spread(limits.least_samples).count()),
      most_runs_(batches_.count() * (can_warp(batches_[0]) ? limits.repeats : 1)),
      most_bytes_(limits.most_bytes) {
  llvm::append_range(order_, llvm::seq(batches_.count()));
  std::ranges::shuffle(order_, random_);
}

void LayerSampler::add_run() {
  std::vector<Tensor> batch = batches_[order_[runs_.size() % order_.size()]];
  if (runs_.size() >= order_.size()) batch[0] = random_warp(batch[0], random_);
  runs_.push_back({{exact_, batch, eval::Markers::Off}, {rounded_, batch}});
}

void LayerSampler::advance(LayerPair layer, const Patches& patches, int64_t wanted) {
  size_t count = 0;
  for (int64_t places = 0, bytes = 0; count < most_runs_ && bytes <= most_bytes_; ++count) {
    if (count == runs_.size()) {
      if (places >= wanted && count >= least_runs_) break;
      add_run();
    }
    auto& [exact, rounded] = runs_[count];
    places += patches.places(exact.run_to(*layer.exact)[0].shape());
    rounded.run_to(*layer.rounded);
    bytes += exact.bytes() + rounded.bytes();
  }
  runs_.erase(runs_.begin() + static_cast<ptrdiff_t>(count), runs_.end());
}

Examples LayerSampler::examples(LayerPair layer, int64_t wanted) {
  const Patches patches(*layer.exact);
  advance(layer, patches, wanted);
  const Node* shortcut = shortcut_of(*layer.exact);
  std::vector<Tensor> inputs, targets;
  for (auto& [exact, rounded] : runs_) {
    const std::vector<Tensor> operands = exact.run_to(*layer.exact);
    const std::vector<int64_t> places =
        patches.draw(operands[0].shape(), wanted / std::ssize(runs_) + 1, random_);
    inputs.push_back(patches.at(rounded.run_to(*layer.rounded)[0], places));
    targets.push_back(times_patches(operands[1], patches.at(operands[0], places)));

    // What counts is the sum, so the layer's target also cancels the error in the residual.
    if (const Tensor* right = shortcut ? exact.value_of(*shortcut) : nullptr) {
      const Tensor& found = *rounded.value_of(*shortcut_of(*layer.rounded));
      add_to(targets.back(),
             patches.results_at(*right, places) - patches.results_at(found, places));
    }
  }
  return {concatenate(inputs, 1), concatenate(targets, 1)};
}

}  // namespace qatc::tuning
