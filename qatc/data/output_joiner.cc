#include "qatc/data/output_joiner.h"

#include <llvm/ADT/STLExtras.h>

#include "compiler/support/log.h"

namespace qatc::data {

std::optional<int64_t> OutputJoiner::choose_axis(size_t index, const std::string& name,
                                                 const Shape& shape, int64_t samples) {
  if (samples == data_.size() || shape.empty()) return 0;
  const bool is_cut = llvm::any_of(data_.sample_axes(), [](auto axis) { return axis.has_value(); });
  if (!tried_) tried_ = data_.output_axes().value_or(std::vector<OutputAxis>());
  if (index < tried_->size()) {
    const auto [axis, entries, is_constant] = (*tried_)[index];
    if (axis && *axis < std::ssize(shape) && (!is_cut || shape[*axis] == entries * samples))
      return axis;
    if (is_constant) return std::nullopt;
  }
  if (is_cut && (shape[0] == samples || llvm::count(shape, samples) == 1))
    return llvm::find(shape, samples) - shape.begin();
  log_warning(sformat(
      "no axis of {} is known to count samples, so its batches are joined along the first", name));
  return 0;
}

void OutputJoiner::add(std::span<const std::pair<std::string, Tensor>> arrays, int64_t samples) {
  for (const auto& [index, array] : llvm::enumerate(arrays)) {
    const auto& [name, values] = array;
    const bool is_first = index == axes_.size();
    if (is_first) axes_.push_back(choose_axis(index, name, values.shape(), samples));
    if (axes_[index] || is_first) writer_.append(name, values, axes_[index].value_or(0));
    if (!axes_[index] && constants_.try_emplace(index, values).first->second != values) {
      fail(
          "{} has no axis that counts samples, and differs between batches; run all at once, with "
          "--batch-size {}",
          name, data_.size());
    }
  }
}

}  // namespace qatc::data
