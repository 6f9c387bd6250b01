#include "qatc/data/sample_axes.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/Sequence.h>
#include <llvm/ADT/SetVector.h>

#include "compiler/eval/tensors.h"

namespace qatc::data {
namespace {

/// The batch is first, behind time or layers, or behind both.
constexpr size_t kAxesTried = 3;
constexpr size_t kCandidatesForExtent = 16;

Tensor part_of(const Tensor& tensor, int64_t axis, int64_t begin, int64_t end) {
  const auto positions = llvm::seq(begin, end);
  return eval::take(tensor, axis, {positions.begin(), positions.end()});
}

/// `later` is for the samples of `earlier` but its first, and one more.
OutputAxis compare(const Tensor& earlier, const Tensor& later, int64_t count) {
  if (earlier.shape() != later.shape()) return {};
  OutputAxis found{.is_constant = earlier == later || earlier.shape().empty()};
  for (const auto [index, extent] : llvm::enumerate(earlier.shape())) {
    const auto axis = static_cast<int64_t>(index);
    const int64_t entries = extent / count;
    if (extent == 0 || extent % count != 0) continue;
    if (eval::nearly_equal(part_of(earlier, axis, entries, extent),
                           part_of(later, axis, 0, extent - entries)))
      return {axis, entries, found.is_constant};
  }
  return found;
}

}  // namespace

std::vector<OutputAxis> find_output_axes(const RunSamples& run, int64_t total, int64_t count) {
  // The samples are spread over the data, because neighbours may be equal, as in silence or
  // padding.
  Ints positions;
  for (const int64_t i : llvm::seq_inclusive<int64_t>(0, count))
    positions.push_back(ceil_div(i * (total - 1), count));
  const std::vector<Tensor> earlier = run({positions.begin(), positions.end() - 1});
  const std::vector<Tensor> later = run({positions.begin() + 1, positions.end()});
  std::vector<OutputAxis> axes;
  for (const auto& [a, b] : llvm::zip(earlier, later)) axes.push_back(compare(a, b, count));
  return axes;
}

bool keeps_samples_apart(std::span<const OutputAxis> outputs) {
  return llvm::any_of(outputs, [](const OutputAxis& each) { return each.axis.has_value(); }) &&
         llvm::all_of(outputs,
                      [](const OutputAxis& each) { return each.axis || each.is_constant; });
}

std::vector<SampleAxes> candidate_axes(std::span<const Shape> inputs) {
  llvm::SetVector<int64_t> extents;
  for (const size_t axis : llvm::seq(kAxesTried)) {
    for (const Shape& shape : inputs) {
      if (axis < shape.size() && shape[axis] > 1) extents.insert(shape[axis]);
    }
  }
  std::vector<SampleAxes> all;
  for (const int64_t extent : extents) {
    std::vector<SampleAxes> ways(1);
    for (const Shape& shape : inputs) {
      SampleAxes choices;
      for (const size_t axis : llvm::seq(std::min(shape.size(), kAxesTried))) {
        if (shape[axis] == extent) choices.emplace_back(axis);
      }
      choices.emplace_back();
      for (const SampleAxes& start : std::exchange(ways, {})) {
        for (const auto choice : choices) ways.emplace_back(start).push_back(choice);
      }
      ways.resize(std::min(ways.size(), kCandidatesForExtent));
    }
    llvm::copy_if(ways, std::back_inserter(all),
                  [&](const SampleAxes& way) { return way != SampleAxes(inputs.size()); });
  }
  return all;
}

}  // namespace qatc::data
