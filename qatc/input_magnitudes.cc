#include "qatc/input_magnitudes.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/DenseSet.h>

#include "compiler/ir/rounding.h"
#include "compiler/support/log.h"
#include "passes/keep_wide_values.h"

namespace qatc {
namespace {

using ir::Node;
using ir::Op;

/// Outliers are looked for among the largest samples: a twentieth of all, and at most this many.
constexpr size_t kMostWild = 16;
/// An outlier is this many times as large as the rest. A range that holds it costs them three bits.
constexpr float kWild = 8;

/// The inputs that have a range to themselves. One that is mixed with others first, as a mask or a
/// first state is, may well be constant.
llvm::DenseSet<const Node*> inputs_with_own_range(const ir::Graph& prepared) {
  llvm::DenseMap<const Node*, const Node*> sole_input;  // Null for a value of several.
  llvm::DenseSet<const Node*> found;
  for (const Node& node : prepared) {
    if (node.is(Op::Input)) sole_input[&node] = &node;
    for (const Node* operand : node.operands()) {
      const auto from = sole_input.find(operand);
      if (from == sole_input.end() || node.is(Op::SizeOf)) continue;
      const Node* input = from->second;
      if (const auto [entry, is_new] = sole_input.try_emplace(&node, input); entry->second != input)
        entry->second = nullptr;
    }
    if (node.is(Op::Observe) && !ir::observes_mean(node)) found.insert(sole_input.lookup(&node));
  }
  return found;
}

}  // namespace

InputMagnitudes::InputMagnitudes(const measure::Batches& data)
    : name_(data.name()), samples_(data.samples()) {
  std::vector<Tensor> firsts;
  for (size_t batch = 0; batch < data.count(); ++batch) {
    const int64_t size = data.size_of(batch);
    const std::vector<Tensor> tensors = data[batch];
    inputs_.resize(tensors.size());
    for (const auto& [index, tensor, input] : llvm::enumerate(tensors, inputs_)) {
      for (int64_t i = 0; i < size; ++i) {
        const Tensor sample = data.sample_in(tensor, index, i, size);
        if (firsts.size() == index) firsts.push_back(sample);
        is_one_sample_ = is_one_sample_ && sample == firsts[index];
        if (sample.dtype() != DType::F32 || sample.size() == 0) continue;
        Interval own{INFINITY, -INFINITY};  // NaN fails these comparisons, and so is left out.
        for (const float x : sample.values<float>())
          own = {std::min(own.low, x), std::max(own.high, x)};
        input.range = {std::min(input.range.low, own.low), std::max(input.range.high, own.high)};
        input.largest.emplace_back(std::max(-own.low, own.high), data.first_of(batch) + i);
      }
      std::ranges::stable_sort(input.largest, std::greater(), &std::pair<float, int64_t>::first);
      input.largest.resize(std::min(input.largest.size(), kMostWild + 1));
    }
  }
}

bool InputMagnitudes::is_mask(size_t input) const {
  const Interval range = inputs_.at(input).range;
  return range.low <= passes::kMaskLevel && range.high <= 0;
}

void InputMagnitudes::warn(const ir::Graph& prepared) const {
  if (is_one_sample_ && samples_ > 1) {
    return log_warning(sformat(
        "{} is constant: its {} samples are all the same. Calibrate on typical, varied inputs",
        name_, samples_));
  }
  const llvm::DenseSet<const Node*> ranged = inputs_with_own_range(prepared);
  for (const auto& [node, input] : llvm::zip_equal(prepared.inputs(), inputs_)) {
    if (ranged.contains(node) && !node->has(&attrs::KeptFloat::reason))
      warn_of(node->get(&attrs::Input::name), input);
  }
}

void InputMagnitudes::warn_of(const std::string& name, const Input& input) const {
  if (input.range.low == input.range.high) {
    return log_warning(
        sformat("in {}, the input '{}' is constant: it is {:g} throughout, so other values will be "
                "clipped. Calibrate on values that it takes in use",
                name_, name, input.range.low));
  }
  const size_t others = std::clamp<size_t>(samples_ / 20, 1, kMostWild);
  if (input.largest.size() < std::max<size_t>(others + 1, 4)) return;
  const auto [size, sample] = input.largest[0];
  const float usual = input.largest[others].first;
  if (size <= kWild * usual) return;
  log_warning(sformat(
      "in {}, sample {} is wild: its '{}' reaches {:.3g}, where nearly all stay within "
      "{:.3g}. It rules the ranges; remove or mend it, unless such inputs are to be expected",
      name_, sample, name, size, usual));
}

}  // namespace qatc
