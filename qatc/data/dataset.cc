#include "qatc/data/dataset.h"

#include <llvm/ADT/StringExtras.h>

#include <cmath>
#include <numeric>

#include "compiler/support/log.h"
#include "qatc/data/image_codec.h"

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

/// Minus infinity is valid in an additive mask, which has nothing above 0.
void require_finite(const Tensor& sample) {
  if (sample.dtype() != DType::F32) return;
  const auto values = sample.values<float>();
  const auto bad = std::ranges::find_if_not(values, [](float x) { return std::isfinite(x); });
  if (bad != values.end() && !std::ranges::all_of(values, [](float x) { return x <= 0; }))
    fail("it holds {}; remove or mend that sample", std::isnan(*bad) ? "NaN" : "infinity");
}

/// Reads a column as the input that `spec` describes.
Column for_input(Column column, const InputSpec& spec, const Preprocess& preprocess,
                 bool is_first) {
  const bool is_image = column.is_image || (is_first && preprocess != Preprocess());
  const bool knows_channels = spec.example && spec.example->size() == 4;
  column.read = [=, read = std::move(column.read)](int64_t index) {
    Tensor sample = read(index);
    if (is_image) {
      sample = as_image(sample);
      const int64_t usual = preprocess.mean.size() == 3 ? 3 : sample.shape()[0];
      sample = preprocess.image(sample, knows_channels ? (*spec.example)[1] : usual);
    }
    const bool is_index = sample.dtype() == DType::I64 || sample.dtype() == DType::I32;
    sample = sample.cast(spec.dtype.value_or(is_index ? DType::I64 : DType::F32));
    require_finite(sample);
    return sample;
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

void require_fit(const Shape& shape, DType dtype, const InputSpec& spec) {
  if (element_count(shape) == 0) fail("its samples have the empty shape {}", to_string(shape));
  if (!spec.example || spec.example->empty()) return;
  const Shape& example = *spec.example;
  const std::string both = sformat("a batch of it is {}, and the model's input '{}' is like {}",
                                   to_string(shape), spec.name, to_string(example));
  if (shape.size() != example.size()) fail("{}. The first axis must count samples", both);
  if (shape.size() >= 4 && dtype == DType::F32 && shape[1] != example[1]) {
    fail("{}: {} channels against {}{}", both, shape[1], example[1],
         shape.back() == example[1] ? ". Move the channels to axis 1" : "");
  }
}

}  // namespace

Dataset::Dataset(std::string name, const Columns& columns, std::vector<InputSpec> specs,
                 const Preprocess& preprocess)
    : name_(std::move(name)), specs_(std::move(specs)) {
  at_place(name_, [&] {
    if (specs_.empty()) fail("the model takes no input");
    if (columns.empty()) fail("it has no samples");
    for (size_t i = 0; i < specs_.size(); ++i) {
      inputs_.push_back(for_input(pick_input(columns, specs_, i), specs_[i], preprocess, i == 0));
    }
    std::vector<std::string> names = {std::string(kLabels),
                                      "y",
                                      "Y",
                                      "label",
                                      "targets",
                                      "target",
                                      "masks",
                                      sformat("arr_{}", specs_.size())};
    std::erase_if(names, [&](const std::string& taken) { return find(inputs_, {taken}); });
    if (const Column* labels = find(columns, names))
      labels_ = for_labels(readable(*labels), preprocess);

    Columns used = inputs_;
    if (labels_) used.push_back(*labels_);
    for (const Column& column : used) {
      if (column.size == used[0].size) continue;
      fail("'{}' has {} samples, but '{}' has {}", used[0].name, used[0].size, column.name,
           column.size);
    }
    if (used[0].size == 0) fail("it has no samples");
    if (used[0].size > INT32_MAX) fail("it has more than 2 billion samples");
    samples_.resize(used[0].size);
    std::iota(samples_.begin(), samples_.end(), 0);
  });
}

Dataset Dataset::subset(int64_t count) const {
  if (count >= size()) return *this;
  Dataset part = *this;
  part.samples_.resize(count);
  for (int64_t i = 0; i < count; ++i) part.samples_[i] = samples_[i * size() / count];
  return part;
}

void Dataset::check_labels(int64_t classes) const {
  if (!labels_ || labels_->folders.empty() || std::exchange(*has_checked_labels_, true)) return;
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

Tensor Dataset::stack(const Column& column, std::span<const int64_t> indices) const {
  Tensor stacked;
  for (int64_t row = 0; const int64_t index : indices) {
    at_place(sformat("sample {}", samples_[index]), [&] {
      const Tensor sample = column.read(samples_[index]);
      Shape shape = sample.shape();
      shape.insert(shape.begin(), std::ssize(indices));
      if (row == 0) stacked = Tensor(sample.dtype(), shape);
      if (shape != stacked.shape() || sample.dtype() != stacked.dtype()) {
        fail(
            "it is {}, unlike the others in its batch; give them one size with --resize and "
            "--crop, or "
            "use --batch-size 1",
            to_string(sample.shape()));
      }
      std::copy_n(sample.data(), sample.bytes(), stacked.data() + row++ * sample.bytes());
    });
  }
  return stacked;
}

Batch Dataset::batch(std::span<const int64_t> indices) const {
  return at_place(name_, [&] {
    Batch batch;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const Tensor& input = batch.inputs.emplace_back(stack(inputs_[i], indices));
      require_fit(input.shape(), input.dtype(), specs_[i]);
    }
    if (labels_) batch.labels = stack(*labels_, indices);
    return batch;
  });
}

Batch Dataset::batch(int64_t first, int64_t most) const {
  std::vector<int64_t> indices(std::min(most, size() - first));
  std::iota(indices.begin(), indices.end(), first);
  return batch(indices);
}

}  // namespace qatc::data
