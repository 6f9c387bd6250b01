#include "qatc/data/dataset.h"

#include <llvm/ADT/StringExtras.h>

#include <cmath>
#include <numeric>

#include <ranges>

#include "compiler/eval/tensors.h"
#include "compiler/support/log.h"
#include "qatc/data/image_codec.h"
#include "runtime/ops/attrs.h"

namespace qatc::data {
namespace {

const Column* find(const Columns& columns, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    const auto found = std::ranges::find(columns, name, &Column::name);
    if (found != columns.end()) return &*found;
  }
  return nullptr;
}

/// A copy of a column that the data set can read, or else the Error that says why not.
Column readable(const Column& column) {
  if (column.size < 0) at_place(column.name, [&] { column.read(0); });
  return column;
}

std::vector<std::string> label_names(size_t inputs) {
  return {std::string(kLabels),     "y", "Y", "label", "targets", "target", "masks",
          sformat("arr_{}", inputs)};
}

/// An optional input needs an array that is named for it. In a tuple, that could be a target.
const Column* find_optional(const Columns& columns, const InputSpec& spec, size_t index) {
  const Column* found = find(columns, {sformat("input{}", index), spec.name});
  if (!found || found->name == kLabels) return nullptr;
  if (found->is_named) return found;
  log_warning(
      sformat("part {} of each batch is left out. If it is the model's optional input '{}', "
              "save the batches as dicts, with it under that name",
              index, spec.name));
  return nullptr;
}

Column pick_input(const Columns& columns, const std::vector<InputSpec>& specs, size_t index) {
  std::vector<std::string> names = {sformat("input{}", index), specs[index].name,
                                    sformat("arr_{}", index)};
  if (specs.size() == 1) names.insert(names.end(), {"x", "X", "input", "inputs", "images", "data"});
  if (const Column* named = find(columns, names)) {
    if (!specs[index].has_position && named->name != specs[index].name) {
      log_warning(
          sformat("'{0}' is taken for '{1}', but a model that was exported with keyword "
                  "inputs does not record their order; name the array '{1}'",
                  named->name, specs[index].name));
    }
    return readable(*named);
  }
  const bool lone = columns.size() == 1 || (columns.size() == 2 && columns[1].name == kLabels);
  if (specs.size() == 1 && lone) return readable(columns[0]);
  fail("it has no array for the model's input '{}', only {}; name one '{}'", specs[index].name,
       join(columns, ", ", [](const Column& column) { return "'" + column.name + "'"; }), names[0]);
}

/// uint8 samples as [channels, height, width], from that order, channels last, or no channels.
Tensor as_image(const Tensor& sample) {
  const Shape& shape = sample.shape();
  if (sample.dtype() != DType::U8 || shape.size() < 2 || shape.size() > 3) {
    fail(
        "resizing, cropping and normalizing are for uint8 images, and this is {}{}; drop those "
        "options",
        name_of(sample.dtype()), to_string(shape));
  }
  if (shape.size() == 2) return sample.reshaped({1, shape[0], shape[1]});
  return shape[0] > 4 && shape[2] <= 4 ? channels_first(sample) : sample;
}

bool is_finite(const Tensor& values) {
  return values.dtype() != DType::F32 ||
         std::ranges::all_of(values.values<float>(), [](float x) { return std::isfinite(x); });
}

/// An additive mask has nothing above 0, and may hold minus infinity.
bool is_finite_or_mask(const Tensor& values) {
  return is_finite(values) ||
         std::ranges::all_of(values.values<float>(), [](float x) { return x <= 0; });
}

Tensor stack(const Column& column, const Ints& entries) {
  Tensor stacked;
  for (int64_t row = 0; const int64_t entry : entries) {
    at_place(sformat("sample {}", entry), [&] {
      const Tensor sample = column.read(entry);
      Shape shape = sample.shape();
      shape.insert(shape.begin(), std::ssize(entries));
      if (row == 0) stacked = Tensor(sample.dtype(), shape);
      if (shape != stacked.shape() || sample.dtype() != stacked.dtype()) {
        fail(
            "it is {}, unlike the others in its batch; give them one size with --resize and "
            "--crop, or use --batch-size 1",
            to_string(sample.shape()));
      }
      std::copy_n(sample.data(), sample.bytes(), stacked.data() + row++ * sample.bytes());
    });
  }
  return stacked;
}

/// Reads a column as the input that `spec` describes.
Column for_input(Column column, const InputSpec& spec, const Preprocess& preprocess,
                 bool is_first) {
  const bool is_image = column.is_image || (is_first && preprocess != Preprocess());
  const bool knows_channels = spec.example && spec.example->size() == 4;
  if (is_image) column.arrays.clear();
  column.read = [=, read = std::move(column.read)](int64_t index) {
    Tensor sample = read(index);
    if (is_image) {
      sample = as_image(sample);
      const int64_t usual = preprocess.mean.size() == 3 ? 3 : sample.shape()[0];
      sample = preprocess.image(sample, knows_channels ? (*spec.example)[1] : usual);
    }
    const bool is_index = sample.dtype() == DType::I64 || sample.dtype() == DType::I32;
    const DType usual = sample.dtype() == DType::Bool ? DType::Bool : DType::F32;
    return sample.cast(spec.dtype.value_or(is_index ? DType::I64 : usual));
  };
  return column;
}

Column for_labels(Column column, const Preprocess& preprocess) {
  column.read = [=, read = std::move(column.read)](int64_t index) {
    Tensor label = read(index);
    if (label.size() == 1) return label.reshaped({}).cast(DType::I64);
    Shape shape = label.shape();
    if (shape.size() == 3 && shape[0] == 1) shape.erase(shape.begin());
    if (shape.size() != 2 || preprocess == Preprocess())
      return label.reshaped(shape).cast(DType::I64);
    return preprocess.mask(label.reshaped({1, shape[0], shape[1]}).cast(DType::U8));
  };
  return column;
}

void require_fit(const Shape& shape, DType dtype, const InputSpec& spec, bool has_batch_first) {
  if (!spec.example || spec.example->empty()) return;
  const Shape& example = *spec.example;
  const std::string both = sformat("a batch of it is {}, and the model's input '{}' is like {}",
                                   to_string(shape), spec.name, to_string(example));
  if (shape.size() != example.size())
    fail("{}. It needs as many axes, the one that counts samples among them", both);
  if (has_batch_first && shape.size() >= 4 && dtype == DType::F32 && shape[1] != example[1]) {
    fail("{}: {} channels against {}{}", both, shape[1], example[1],
         shape.back() == example[1] ? ". Move the channels to axis 1" : "");
  }
}

int64_t saved_batch_size(const Columns& inputs) {
  const auto has_one_shape = [](const Column& input) {
    return llvm::all_of(input.arrays, [&](const Shape& shape) {
      return std::ranges::equal(shape | std::views::drop(1), input.arrays[0] | std::views::drop(1));
    });
  };
  const Shape first = inputs[0].arrays.empty() ? Shape() : inputs[0].arrays[0];
  return !first.empty() && llvm::all_of(inputs, has_one_shape) ? std::max<int64_t>(first[0], 1) : 1;
}

}  // namespace

Dataset::Dataset(std::string name, const Columns& columns, Consumer model,
                 const Preprocess& preprocess)
    : name_(std::move(name)), model_(std::move(model)) {
  at_place(name_, [&] {
    if (columns.empty()) fail("it has no samples");
    pick_columns(columns, preprocess);
    axes_.assign(inputs_.size(), 0);
    if (model_.batch_size == kAsSaved) model_.batch_size = saved_batch_size(inputs_);
    batch_size_ =
        model_.batch_size.value_or(model_.inputs[0].fixed_batch.value_or(kDefaultBatchSize));
    find_sample_axes();
    count_samples();
  });
}

void Dataset::pick_columns(const Columns& columns, const Preprocess& preprocess) {
  const std::vector<InputSpec> all = std::exchange(model_.inputs, {});
  std::vector<InputSpec> required = all;
  while (required.size() > 1 && required.back().is_optional) required.pop_back();
  if (required.empty()) fail("the model takes no input");
  for (const auto& [index, spec] : llvm::enumerate(all)) {
    const Column* optional =
        index < required.size() ? nullptr : find_optional(columns, spec, index);
    if (index >= required.size() && !optional) continue;
    inputs_.push_back(
        for_input(optional ? readable(*optional) : pick_input(columns, required, index), spec,
                  preprocess, index == 0));
    model_.inputs.push_back(spec);
    input_names_.push_back(spec.name);
  }
  if (const Column* option = find(columns, model_.options)) {
    log_warning(
        sformat("'{}' is left out: that argument of forward is no tensor, and keeps its default. "
                "To set it, wrap the model",
                option->name));
  }
  std::vector<std::string> names = label_names(inputs_.size());
  std::erase_if(names, [&](const std::string& taken) { return find(inputs_, {taken}); });
  if (const Column* labels = find(columns, names))
    labels_ = for_labels(readable(*labels), preprocess);
}

void Dataset::count_samples() {
  std::vector<std::pair<std::string, int64_t>> counts;
  const auto add = [&](const Column& column, std::optional<int64_t> axis) {
    if (is_uncut_) {
      counts.emplace_back(column.name, column.arrays.size());
    } else if (axis) {
      counts.emplace_back(column.name, axis == 0 ? column.size : column.arrays[0][*axis]);
    }
  };
  for (const auto& [input, axis] : llvm::zip_equal(inputs_, axes_)) add(input, axis);
  if (labels_) add(*labels_, 0);
  const auto [first, count] = counts.at(0);
  for (const auto& [other, other_count] : counts) {
    if (other_count != count)
      fail("'{}' has {} samples, but '{}' has {}", first, count, other, other_count);
  }
  if (count == 0) fail("it has no samples");
  if (count > INT32_MAX) fail("it has more than 2 billion samples");
  samples_.resize(count);
  std::iota(samples_.begin(), samples_.end(), 0);
}

frontend::Example Dataset::example() const {
  const std::optional<Shape>& traced = model_.inputs[0].example;
  const int64_t axis = axes_[0].value_or(0);
  const bool may_be_tied = traced && axis < std::ssize(*traced) && (*traced)[axis] == batch_size_;
  frontend::Example example{
      batch(0, may_be_tied ? batch_size_ : std::min<int64_t>(batch_size_, 2)).inputs, input_names_};
  for (const auto each : axes_)
    example.sample_axes.push_back(each.value_or(attrs::Input::kNoSampleAxis));
  return example;
}

Dataset Dataset::subset(int64_t count) const {
  if (count >= size()) return *this;
  Dataset part = *this;
  part.samples_.resize(count);
  for (int64_t i = 0; i < count; ++i) part.samples_[i] = samples_[i * size() / count];
  return part;
}

void Dataset::check_labels(int64_t classes) const {
  if (!labels_ || labels_->folders.empty() || std::exchange(shared_->has_checked_labels, true))
    return;
  const auto& folders = labels_->folders;
  const auto is_number = [](const auto& folder) {
    return llvm::all_of(folder.first, llvm::isDigit);
  };
  const auto is_split = [](const auto& folder) {
    return llvm::is_contained<std::string_view>({"train", "val", "valid", "validation", "test"},
                                                folder.first);
  };
  if (llvm::all_of(folders, is_number)) {
    for (int64_t place = 0; const auto& [name, label] : folders) {
      if (label == place++) continue;
      return log_warning(
          sformat("in {}, the subfolder '{}' has the label {}. If the model was trained "
                  "with torchvision's ImageFolder, it had {} there",
                  name_, name, label, place - 1));
    }
  } else if (llvm::any_of(folders, is_split)) {
    log_warning(sformat(
        "the subfolders of {} look like splits, but are taken for classes; give one of them",
        name_));
  } else if (std::ssize(folders) != classes) {
    log_warning(
        sformat("{} has {} subfolders, and the model {} classes. Labels go by sorted order, so "
                "they may have shifted; give each class one folder, even an empty one",
                name_, folders.size(), classes));
  }
}

void Dataset::check_labels(const Dataset& other) const {
  if (!labels_ || !other.labels_) return;
  for (const auto& [name, label] : labels_->folders) {
    const auto theirs = other.labels_->folders.find(name);
    if (theirs == other.labels_->folders.end() || theirs->second == label) continue;
    return log_warning(sformat(
        "the subfolder '{}' has the label {} in {}, but {} in {}; give both the same subfolders",
        name, label, name_, theirs->second, other.name_));
  }
}

Dataset Dataset::without_labels() const {
  Dataset part = *this;
  part.labels_.reset();
  return part;
}

Tensor Dataset::whole_array(const Column& column, size_t array) const {
  const Shape& shape = column.arrays.at(array);
  if (const Ints entries = column.entries_of(array); !entries.empty()) {
    const Tensor stacked = stack(column, entries);
    return shape.empty() ? stacked.reshaped({}) : stacked;
  }
  const auto input = llvm::find_if(inputs_, [&](const Column& each) { return &each == &column; });
  return {input == inputs_.end()
              ? DType::I64
              : model_.inputs[input - inputs_.begin()].dtype.value_or(DType::F32),
          shape};
}

Tensor Dataset::input_at(size_t input, std::optional<int64_t> axis, const Ints& positions,
                         size_t array) const {
  if (axis == 0) return stack(inputs_[input], positions);
  auto whole = shared_->loaded.find({input, array});
  if (whole == shared_->loaded.end())
    whole =
        shared_->loaded.emplace(std::pair(input, array), whole_array(inputs_[input], array)).first;
  return axis ? eval::take(whole->second, *axis, positions) : whole->second;
}

std::vector<Tensor> Dataset::inputs_at(const SampleAxes& axes, const Ints& positions,
                                       size_t array) const {
  std::vector<Tensor> inputs;
  for (const auto [input, axis] : llvm::enumerate(axes))
    inputs.push_back(input_at(input, axis, positions, array));
  return inputs;
}

void Dataset::require_finite(std::span<const Tensor> inputs, const Ints& positions) const {
  const auto odd = llvm::find_if_not(inputs, is_finite_or_mask);
  if (odd == inputs.end() || shared_->model_replaces_nan) return;
  try {
    shared_->model_replaces_nan =
        model_.run && llvm::all_of(model_.run(inputs, input_names_), is_finite);
  } catch (const Error&) {
    // A model may also fail on NaN, as the runtime does when it has to round one.
    shared_->model_replaces_nan = false;
  }
  if (shared_->model_replaces_nan) return;
  const std::optional<int64_t> axis = sample_axes()[odd - inputs.begin()];
  for (const auto [row, position] : llvm::enumerate(positions)) {
    const Tensor sample = axis ? eval::take(*odd, *axis, {static_cast<int64_t>(row)}) : *odd;
    if (is_finite_or_mask(sample)) continue;
    const bool has_nan =
        llvm::any_of(sample.values<float>(), [](float x) { return std::isnan(x); });
    fail("sample {}: it holds {}, which the model does not replace; remove or mend that sample",
         position, has_nan ? "NaN" : "infinity");
  }
}

Batch Dataset::batch(std::span<const int64_t> indices) const {
  return at_place(name_, [&] {
    Ints positions;
    for (const int64_t index : indices) positions.push_back(samples_.at(index));
    Batch batch;
    if (is_uncut_) {
      QATC_ASSERT(positions.size() == 1);
      for (const Column& column : inputs_)
        batch.inputs.push_back(whole_array(column, positions[0]));
    } else {
      batch.inputs = inputs_at(axes_, positions, 0);
    }
    for (const auto& [input, spec, axis] : llvm::zip_equal(batch.inputs, model_.inputs, axes_))
      require_fit(input.shape(), input.dtype(), spec, axis == 0);
    require_finite(batch.inputs, positions);
    if (labels_)
      batch.labels = is_uncut_ ? whole_array(*labels_, positions[0]) : stack(*labels_, positions);
    return batch;
  });
}

Batch Dataset::batch(int64_t first, int64_t most) const {
  std::vector<int64_t> indices(std::min(most, size() - first));
  std::iota(indices.begin(), indices.end(), first);
  return batch(indices);
}

}  // namespace qatc::data
