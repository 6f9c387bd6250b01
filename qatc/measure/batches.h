#pragma once

#include <functional>

#include "compiler/ir/graph.h"
#include "qatc/data/dataset.h"

namespace qatc::measure {

/// Inputs for a model, in batches that are read as they are asked for. There is at least one.
class Batches {
 public:
  /// A batch as the user's own loader gave it.
  struct Given {
    int64_t first;  ///< The number of its first sample among all of the loader's.
    std::vector<Tensor> inputs;
  };

  explicit Batches(const data::Dataset& data);
  Batches(std::string name, std::vector<Given> batches);

  const std::string& name() const { return name_; }  ///< For messages.
  size_t count() const { return spans_.size(); }
  int64_t samples() const;
  int64_t first_of(size_t index) const { return spans_.at(index).first; }
  int64_t size_of(size_t index) const { return spans_.at(index).size; }
  std::vector<Tensor> operator[](size_t index) const { return read_(spans_.at(index)); }

  /// One of the `count` samples in a batch's value of an input.
  Tensor sample_in(const Tensor& value, size_t input, int64_t sample, int64_t count) const;

  /// The same samples two by two, which takes the least memory. They stay as they are if `graph`
  /// refuses that, or if its result for a sample depends on the others of the batch.
  Batches smallest_for(const ir::Graph& graph) const;

  Batches only(const std::function<bool(size_t index)>& keep) const;

  /// Enough batches for `samples`, from all over the data.
  Batches spread(int64_t samples) const;

 private:
  struct Span {
    int64_t first, size;
  };

  std::string name_;
  std::function<std::vector<Tensor>(Span)> read_;
  std::vector<Span> spans_;
  data::SampleAxes axes_;  // None for given batches.
};

}  // namespace qatc::measure
