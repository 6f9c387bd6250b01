#pragma once

#include "runtime/base/tensor.h"

namespace qatc::data {

/// From uint8 pixels to a model's input, as torchvision does it to PIL images: resize, crop the
/// centre, divide by 255, normalize.
struct Preprocess {
  std::vector<int64_t> resize;     ///< The shorter side, or height and width.
  std::vector<int64_t> letterbox;  ///< Instead: fit inside this size, and pad with grey (114).
  std::vector<int64_t> crop;       ///< One side, or height and width.
  std::vector<double> mean;        ///< One value, or one for each channel.
  std::vector<double> std;

  static Preprocess imagenet() {
    return {.resize = {256},
            .crop = {224},
            .mean = {0.485, 0.456, 0.406},
            .std = {0.229, 0.224, 0.225}};
  }

  bool operator==(const Preprocess&) const = default;

  /// uint8 [1 or 3, height, width] to float32 with `channels` channels.
  Tensor image(const Tensor& pixels, int64_t channels) const;

  /// The same geometry for class numbers, to int64 [height, width]. Padding is kIgnoredLabel.
  Tensor mask(const Tensor& classes) const;
};

/// A pixel with this label counts for nothing, unless the model has more classes than that.
constexpr int64_t kIgnoredLabel = 255;

}  // namespace qatc::data
