#pragma once

#include "compiler/frontend/example.h"
#include "qatc/data/formats.h"
#include "qatc/data/preprocess.h"
#include "qatc/data/sample_axes.h"

namespace qatc::data {

/// What is known of one input of the model that the data is for.
struct InputSpec {
  std::string name;
  std::optional<DType> dtype;
  std::optional<Shape> example;        ///< A shape that the model has run on.
  std::optional<int64_t> fixed_batch;  ///< The first extent, if the model takes no other.
  bool has_position = true;            ///< Whether its place among forward's arguments is known.
  bool is_optional = false;
  std::optional<int64_t> sample_axis = 0;  ///< Of the example.
};

/// Small enough to stay in the cache, large enough to keep the threads busy.
constexpr int64_t kDefaultBatchSize = 8;

/// As a batch size: that of the first saved batch. Batches of different shapes cannot be cut anew,
/// so their samples go one by one.
constexpr int64_t kAsSaved = -1;

/// The model that some data is for.
struct Consumer {
  std::vector<InputSpec> inputs;
  /// Runs it on inputs of these names, and leaves it as it was. Without this, the first axes are
  /// taken to count samples, and NaN to be wrong.
  std::function<std::vector<Tensor>(std::span<const Tensor>, std::span<const std::string>)> run;
  std::optional<int64_t> batch_size;  ///< If the user has chosen one, or kAsSaved.
  std::vector<std::string>
      options;  ///< Its arguments that are no tensors, and keep their defaults.
};

struct Batch {
  std::vector<Tensor> inputs;
  std::optional<Tensor> labels;  ///< int64: [samples], or [samples, height, width].
};

/// Samples for a model, read from storage as they are asked for. It is never empty.
///
/// Arrays are cut along the axes that count samples. Where there are none, as in a graph and its
/// edge list, a whole array, or a whole saved batch, is one sample and a batch of its own.
class Dataset {
 public:
  /// Opens any of the forms in formats.h, told apart by their contents.
  static Dataset open(const Path& path, Consumer model, const Preprocess& preprocess = {},
                      Split split = Split::Test);

  /// Picks the model's inputs and the labels from `columns`. `name` is for messages.
  Dataset(std::string name, const Columns& columns, Consumer model,
          const Preprocess& preprocess = {});

  const std::string& name() const { return name_; }
  /// Of the model's inputs that the data has.
  const std::vector<std::string>& input_names() const { return input_names_; }
  int64_t size() const { return std::ssize(samples_); }
  int64_t batch_size() const { return batch_size_; }
  bool has_labels() const { return labels_.has_value(); }
  /// Along which a batch has its samples.
  SampleAxes sample_axes() const { return is_uncut_ ? SampleAxes(axes_.size()) : axes_; }

  /// The first samples, to import a model with. Two, because some ops treat a batch of one
  /// specially; or a whole batch, if the model was traced with that many.
  frontend::Example example() const;

  /// Nothing if the model cannot be tried on two batches, or if images must go one at a time.
  std::optional<std::vector<OutputAxis>> output_axes() const;

  /// Warns, once, if subfolders have given labels that may not be those of a model with so many
  /// classes.
  void check_labels(int64_t classes) const;

  /// Warns if a subfolder of the same name has another label in `other`.
  void check_labels(const Dataset& other) const;

  /// At most `count` samples, evenly spaced, since data is often sorted by class.
  Dataset subset(int64_t count) const;

  Dataset without_labels() const;

  /// Samples in the model's dtypes. One that does not fit the model is an Error, and so is NaN,
  /// unless the model replaces it.
  Batch batch(std::span<const int64_t> indices) const;
  Batch batch(int64_t first, int64_t most) const;

 private:
  // How the arrays are cut, in dataset_axes.cc.
  void find_sample_axes();
  void try_other_axes(size_t array);
  void go_without_axes();
  std::optional<std::vector<OutputAxis>> try_axes(const SampleAxes& axes, size_t array) const;
  bool takes_single_samples() const;
  bool takes_whole_arrays() const;
  void leave_uncut();

  void pick_columns(const Columns& columns, const Preprocess& preprocess);
  void count_samples();
  Tensor whole_array(const Column& column, size_t array) const;
  /// Along a first axis, `positions` count the entries of all arrays; along another, those of
  /// `array`.
  Tensor input_at(size_t input, std::optional<int64_t> axis, const Ints& positions,
                  size_t array) const;
  std::vector<Tensor> inputs_at(const SampleAxes& axes, const Ints& positions, size_t array) const;
  void require_finite(std::span<const Tensor> inputs, const Ints& positions) const;

  /// What copies of a data set share.
  struct Shared {
    bool has_checked_labels = false;
    bool model_replaces_nan = false;
    /// The inputs that are not cut along their first axis, by their number and their array.
    std::map<std::pair<size_t, size_t>, Tensor> loaded;
  };

  std::string name_;
  Consumer model_;
  std::vector<std::string> input_names_;
  Columns inputs_;
  std::optional<Column> labels_;
  SampleAxes axes_;
  std::optional<std::vector<OutputAxis>> output_axes_;
  bool is_uncut_ = false;
  int64_t batch_size_ = 1;
  Ints samples_;
  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

}  // namespace qatc::data
