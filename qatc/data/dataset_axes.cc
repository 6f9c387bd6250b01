// How a data set cuts its arrays into samples.

#include <llvm/ADT/STLExtras.h>

#include "compiler/support/log.h"
#include "qatc/data/dataset.h"

namespace qatc::data {
namespace {

/// Limits the memory that trying the model takes to about that of a usual batch.
constexpr int64_t kMostElementsTried = 4 << 20;
/// An array that the model does not take in parts may be one sample, but only up to this size. A
/// larger one is far likelier to be wrong data.
constexpr int64_t kMostElementsOfOneSample = 64 << 20;

/// How many outputs are found to follow the samples.
int64_t score_of(std::span<const OutputAxis> outputs) {
  return llvm::count_if(outputs,
                        [](const OutputAxis& each) { return each.axis && !each.is_constant; });
}

std::vector<Shape> shapes_in(const Columns& columns, size_t array) {
  std::vector<Shape> shapes;
  for (const Column& column : columns) shapes.push_back(column.arrays.at(array));
  return shapes;
}

bool first_axes_agree(const Columns& columns) {
  const auto agree = [](const Shape& a, const Shape& b) {
    return !a.empty() && !b.empty() && a[0] == b[0];
  };
  return llvm::all_of(columns, [&](const Column& column) {
    return llvm::equal(column.arrays, columns[0].arrays, agree);
  });
}

/// Of two samples along `axes`, and all of an input that has none.
int64_t elements_in(std::vector<Shape> shapes, const SampleAxes& axes) {
  int64_t total = 0;
  for (const auto& [shape, axis] : llvm::zip_equal(shapes, axes)) {
    if (axis) shape[*axis] = 2;
    total += element_count(shape);
  }
  return total;
}

}  // namespace

std::optional<std::vector<OutputAxis>> Dataset::try_axes(const SampleAxes& axes,
                                                         size_t array) const {
  const size_t lead =
      llvm::find_if(axes, [](auto axis) { return axis.has_value(); }) - axes.begin();
  const int64_t axis = axes.at(lead).value_or(0);
  const Column& column = inputs_[lead];
  // Saved batches may differ in shape, so a try stays within one that has enough samples.
  const bool spans_arrays =
      axis == 0 && (column.arrays.empty() || column.entries_of(array).size() < 2);
  const int64_t total = spans_arrays ? column.size : column.arrays[array][axis];
  const auto run = [&](const Ints& positions) {
    std::vector<Tensor> inputs(inputs_.size());
    for (size_t i = 0; i < inputs_.size(); ++i) {
      Ints own = positions;
      if (axes[i] == 0 && !spans_arrays) {
        const Ints entries = inputs_[i].entries_of(array);
        for (int64_t& position : own) position = entries.at(position);
      }
      inputs[i] = input_at(i, axes[i], own, array);
    }
    return model_.run(inputs, input_names_);
  };
  // A trace may take no other number of samples than its example had.
  const std::optional<Shape>& example = model_.inputs[lead].example;
  const int64_t traced = example && axis < std::ssize(*example) ? (*example)[axis] : 2;
  const int64_t fixed = axis == 0 ? model_.inputs[0].fixed_batch.value_or(traced) : traced;
  for (const int64_t count : {int64_t{2}, fixed}) {
    try {
      if (count <= total && count > 1) return find_output_axes(run, total, count);
    } catch (const Error&) {
      if (fixed == 2) break;
    }
  }
  return std::nullopt;
}

bool Dataset::takes_whole_arrays() const try {
  const SampleAxes none(inputs_.size());
  if (elements_in(shapes_in(inputs_, 0), none) > kMostElementsOfOneSample) return false;
  model_.run(inputs_at(none, {}, 0), input_names_);
  return true;
} catch (const Error&) {
  return false;
}

void Dataset::leave_uncut() {
  is_uncut_ = true;
  batch_size_ = 1;
}

void Dataset::find_sample_axes() {
  const std::vector<Shape>& arrays = inputs_[0].arrays;
  const auto has_as_many = [&](const Column& column) {
    return column.arrays.size() == arrays.size();
  };
  const bool is_images = arrays.empty() || (inputs_.size() == 1 && arrays[0].size() == 4);
  if (!model_.run || is_images || !llvm::all_of(inputs_, has_as_many)) return;

  const auto largest =
      static_cast<size_t>(llvm::max_element(arrays,
                                            [](const Shape& a, const Shape& b) {
                                              return element_count(a) < element_count(b);
                                            }) -
                          arrays.begin());
  const SampleAxes first_axes = axes_;
  if (first_axes_agree(inputs_)) {
    if (inputs_[0].size < 2) return;
    output_axes_ = try_axes(first_axes, largest);
    // A model that takes only one sample at a time cannot be tried on two, so its first axes are
    // assumed.
    if (!output_axes_ && takes_single_samples()) return;
  }
  try_other_axes(largest);
  if (axes_ == first_axes) {
    if (!output_axes_ || !(keeps_samples_apart(*output_axes_) || score_of(*output_axes_) > 0))
      go_without_axes();
    return;
  }
  // A fixed batch was read off the first axis.
  const InputSpec& lead = model_.inputs[0];
  if (!model_.batch_size && lead.fixed_batch && lead.example)
    batch_size_ = lead.example->at(axes_[0].value_or(0));
  if (arrays.size() > 1) leave_uncut();
}

void Dataset::try_other_axes(size_t array) {
  const std::vector<Shape> shapes = shapes_in(inputs_, array);
  const SampleAxes tried = axes_;
  for (const SampleAxes& axes : candidate_axes(shapes)) {
    if (output_axes_ && keeps_samples_apart(*output_axes_)) return;
    if (axes == tried || elements_in(shapes, axes) > kMostElementsTried) continue;
    const auto outputs = try_axes(axes, array);
    if (!outputs || score_of(*outputs) <= (output_axes_ ? score_of(*output_axes_) : 0)) continue;
    axes_ = axes;
    output_axes_ = outputs;
  }
}

/// If the model takes the data neither cut nor whole, the first axes stay, and the first batch
/// tells what is wrong.
void Dataset::go_without_axes() {
  const SampleAxes none(inputs_.size());
  const bool can_be_cut = output_axes_.has_value();
  const bool is_free = !model_.batch_size && !model_.inputs[0].fixed_batch;
  const bool is_small = elements_in(shapes_in(inputs_, 0), none) <= kMostElementsTried;
  if (can_be_cut ? inputs_[0].arrays.size() > 1 || (is_free && is_small) : takes_whole_arrays()) {
    axes_ = none;
    output_axes_.reset();
    leave_uncut();
  } else if (can_be_cut && inputs_[0].size > batch_size_) {
    log_warning(
        sformat("no axis of {} counts samples that the model keeps apart. It is cut along the "
                "first, so the results depend on --batch-size; {} takes all at once",
                name_, inputs_[0].size));
  }
}

bool Dataset::takes_single_samples() const try {
  model_.run(inputs_at(axes_, {0}, 0), input_names_);
  return true;
} catch (const Error&) {
  return false;
}

std::optional<std::vector<OutputAxis>> Dataset::output_axes() const {
  return output_axes_ || batch_size_ == 1 || !model_.run ? output_axes_ : try_axes(axes_, 0);
}

}  // namespace qatc::data
