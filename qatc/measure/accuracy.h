#pragma once

#include "qatc/runner.h"

namespace qatc::measure {

/// How often scores [samples, classes, ...] pick the labels [samples, ...]. All shares are percent.
class Accuracy {
 public:
  void add(const Tensor& scores, const Tensor& labels);

  bool per_pixel() const { return per_pixel_; }
  double top1() const { return percent(top1_); }
  double top5() const { return percent(top5_); }

  /// Intersection over union, averaged over the classes that occur.
  double mean_iou() const;

 private:
  struct Overlap {
    int64_t both = 0, either = 0;
  };

  double percent(int64_t count) const {
    return count_ ? 100.0 * static_cast<double>(count) / static_cast<double>(count_) : 0;
  }

  int64_t count_ = 0, top1_ = 0, top5_ = 0;
  bool per_pixel_ = false;
  std::vector<Overlap> classes_;
};

/// How close a model's outputs are to a reference's.
class Closeness {
 public:
  void add(std::span<const Tensor> outputs, std::span<const Tensor> reference);

  /// The percent of places at which the first outputs pick the same class along axis 1, if they
  /// have one.
  std::optional<double> agreement() const;

  /// Signal to quantization noise in dB, of the output that is worst off.
  double sqnr() const;

  /// The noise as a share of the signal's power, summed over the outputs.
  double noise() const;

 private:
  struct Power {
    double signal = 0, noise = 0;
  };

  std::vector<Power> outputs_;
  int64_t places_ = 0, agreed_ = 0;
};

/// Throws Error unless scores of this shape can be held against the labels.
void require_labels_fit(const Shape& scores, const Tensor& labels);

struct Evaluation {
  int64_t samples = 0;
  std::optional<Accuracy> accuracy;            ///< If the data has labels.
  std::optional<Accuracy> reference_accuracy;  ///< If there is a reference too.
  std::optional<Closeness> closeness;          ///< If there is a reference.
};

/// Calls `visit` on each batch of `data` in turn, behind a progress bar.
void evaluate_batches(const data::Dataset& data,
                      const std::function<void(const data::Batch&)>& visit);

Evaluation evaluate(const Runner& model, const Runner* reference, const data::Dataset& data);

std::string to_text(const Evaluation& evaluation);
std::string to_json(const Evaluation& evaluation);

}  // namespace qatc::measure
