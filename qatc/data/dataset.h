#pragma once

#include "qatc/data/formats.h"
#include "qatc/data/preprocess.h"

namespace qatc::data {

/// What is known of one input of the model that the data is for.
struct InputSpec {
  std::string name;
  std::optional<DType> dtype;
  std::optional<Shape> example;        ///< A shape that the model has run on.
  std::optional<int64_t> fixed_batch;  ///< The first extent, if the model takes no other.
  bool has_position = true;            ///< Whether its place among forward's arguments is known.
};

struct Batch {
  std::vector<Tensor> inputs;
  std::optional<Tensor> labels;  ///< int64: [samples], or [samples, height, width].
};

/// Samples for a model, read from storage as they are asked for. It is never empty.
class Dataset {
 public:
  /// Opens any of the forms in formats.h, told apart by their contents.
  static Dataset open(const Path& path, std::vector<InputSpec> specs,
                      const Preprocess& preprocess = {}, Split split = Split::Test);

  /// Picks the model's inputs and the labels from `columns`. `name` is for messages.
  Dataset(std::string name, const Columns& columns, std::vector<InputSpec> specs,
          const Preprocess& preprocess = {});

  const std::string& name() const { return name_; }
  const std::vector<InputSpec>& specs() const { return specs_; }
  int64_t size() const { return std::ssize(samples_); }
  bool has_labels() const { return labels_.has_value(); }

  /// Warns, once, if subfolders have given labels that may not be those of a model with so many
  /// classes.
  void check_labels(int64_t classes) const;

  /// Warns if a subfolder of the same name has another label in `other`.
  void check_labels(const Dataset& other) const;

  /// At most `count` samples, evenly spaced, since data is often sorted by class.
  Dataset subset(int64_t count) const;

  Dataset without_labels() const;

  /// Samples in the model's dtypes. One that does not fit the model, or holds NaN, is an Error.
  Batch batch(std::span<const int64_t> indices) const;
  Batch batch(int64_t first, int64_t most) const;

 private:
  Tensor stack(const Column& column, std::span<const int64_t> indices) const;

  std::string name_;
  std::vector<InputSpec> specs_;
  Columns inputs_;
  std::optional<Column> labels_;
  std::vector<int64_t> samples_;
  std::shared_ptr<bool> has_checked_labels_ = std::make_shared<bool>();  // Copies share it.
};

}  // namespace qatc::data
