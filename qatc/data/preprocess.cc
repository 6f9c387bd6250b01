#include "qatc/data/preprocess.h"

#include <cmath>

namespace qatc::data {
namespace {

/// The source pixels behind one resized pixel, with fixed-point weights.
struct Taps {
  static constexpr int kBits = 22;

  int64_t first;
  std::vector<int32_t> weights;
};

/// A triangle filter that widens when shrinking, so that no pixel is skipped. PIL calls it
/// bilinear.
Taps triangle(int64_t from, double step, double centre) {
  const double radius = std::max(step, 1.0);
  Taps taps{std::max<int64_t>(static_cast<int64_t>(std::floor(centre - radius + 0.5)), 0)};
  const int64_t end = std::min(static_cast<int64_t>(std::floor(centre + radius + 0.5)), from);
  const auto height = [&](int64_t x) {
    return std::max(1 - std::abs(static_cast<double>(x) + 0.5 - centre) / radius, 0.0);
  };
  double total = 0;
  for (int64_t x = taps.first; x < end; ++x) total += height(x);
  for (int64_t x = taps.first; x < end; ++x) {
    taps.weights.push_back(
        static_cast<int32_t>(std::lround(height(x) / total * (1 << Taps::kBits))));
  }
  return taps;
}

Tensor resize_axis(const Tensor& in, size_t axis, int64_t to, bool nearest) {
  const int64_t from = in.shape()[axis];
  if (from == to) return in;
  std::vector<Taps> filters;
  const double step = static_cast<double>(from) / static_cast<double>(to);
  for (int64_t i = 0; i < to; ++i) {
    const double centre = (static_cast<double>(i) + 0.5) * step;
    filters.push_back(nearest ? Taps{static_cast<int64_t>(centre), {1 << Taps::kBits}}
                              : triangle(from, step, centre));
  }
  Shape shape = in.shape();
  shape[axis] = to;
  Tensor resized(DType::U8, shape);
  const int64_t inner = axis == 2 ? 1 : shape[2];
  const uint8_t* line = in.values<uint8_t>().data();
  uint8_t* out = resized.values<uint8_t>().data();
  for (int64_t outer = 0; outer < in.size() / (from * inner); ++outer, line += from * inner) {
    for (const auto& [first, weights] : filters) {
      for (int64_t i = 0; i < inner; ++i) {
        int32_t sum = 1 << (Taps::kBits - 1);
        for (int64_t x = first; const int32_t weight : weights)
          sum += weight * line[x++ * inner + i];
        *out++ = static_cast<uint8_t>(std::min(sum >> Taps::kBits, 255));
      }
    }
  }
  return resized;
}

/// Cuts out or pads to a size, around the centre.
Tensor centre(const Tensor& in, int64_t height, int64_t width, uint8_t fill) {
  const auto offset = [](int64_t from, int64_t to) {
    return from < to ? -((to - from) / 2) : std::lrint(static_cast<double>(from - to) / 2);
  };
  const Shape& shape = in.shape();
  const int64_t top = offset(shape[1], height);
  const int64_t left = offset(shape[2], width);
  Tensor result(DType::U8, {shape[0], height, width});
  const auto from = in.values<uint8_t>();
  auto out = result.values<uint8_t>().begin();
  for (int64_t c = 0; c < shape[0]; ++c) {
    for (int64_t y = top; y < top + height; ++y) {
      for (int64_t x = left; x < left + width; ++x) {
        const bool inside = y >= 0 && y < shape[1] && x >= 0 && x < shape[2];
        *out++ = inside ? from[(c * shape[1] + y) * shape[2] + x] : fill;
      }
    }
  }
  return result;
}

Tensor reshape_image(const Preprocess& how, Tensor pixels, bool is_mask) {
  if (pixels.size() == 0) fail("it has no pixels");
  const int64_t height = pixels.shape()[1];
  const int64_t width = pixels.shape()[2];
  const auto resize = [&](int64_t to_height, int64_t to_width) {
    pixels = resize_axis(resize_axis(pixels, 2, to_width, is_mask), 1, to_height, is_mask);
  };
  if (how.resize.size() == 1) {
    const int64_t shorter = std::min(height, width);
    resize(how.resize[0] * height / shorter, how.resize[0] * width / shorter);
  } else if (!how.resize.empty()) {
    resize(how.resize[0], how.resize[1]);
  } else if (!how.letterbox.empty()) {
    const auto ratio = [](int64_t to, int64_t from) {
      return static_cast<double>(to) / static_cast<double>(from);
    };
    const double scale =
        std::min(ratio(how.letterbox.front(), height), ratio(how.letterbox.back(), width));
    const auto scaled = [&](int64_t extent) {
      return std::max(std::lrint(static_cast<double>(extent) * scale), 1L);
    };
    resize(scaled(height), scaled(width));
    pixels =
        centre(pixels, how.letterbox.front(), how.letterbox.back(), is_mask ? kIgnoredLabel : 114);
  }
  if (how.crop.empty()) return pixels;
  return centre(pixels, how.crop.front(), how.crop.back(), is_mask ? kIgnoredLabel : 0);
}

/// ITU-R 601 luma, in 16-bit fixed point.
Tensor to_grey(const Tensor& rgb) {
  Tensor grey(DType::U8, {1, rgb.shape()[1], rgb.shape()[2]});
  const auto in = rgb.values<uint8_t>();
  const int64_t plane = grey.size();
  for (int64_t i = 0; uint8_t& value : grey.values<uint8_t>()) {
    value = static_cast<uint8_t>(
        (19595 * in[i] + 38470 * in[plane + i] + 7471 * in[2 * plane + i] + 32768) >> 16);
    ++i;
  }
  return grey;
}

}  // namespace

Tensor Preprocess::image(const Tensor& pixels, int64_t channels) const {
  const int64_t stored = pixels.shape()[0];
  if (stored != channels && stored != 1 && !(stored == 3 && channels == 1)) {
    fail("it has {} channels, but the model takes {}", stored, channels);
  }
  const Tensor shaped = reshape_image(*this, stored > channels ? to_grey(pixels) : pixels, false);
  const auto of_channel = [&](const std::vector<double>& values, int64_t c, float absent) {
    if (values.size() > 1 && std::ssize(values) != channels) {
      fail("the mean or std has {} values, but the model takes {} channels", values.size(),
           channels);
    }
    return values.empty() ? absent : static_cast<float>(values[c % values.size()]);
  };
  Tensor result(DType::F32, {channels, shaped.shape()[1], shaped.shape()[2]});
  const int64_t plane = result.size() / channels;
  for (int64_t c = 0; c < channels; ++c) {
    std::ranges::transform(
        shaped.values<uint8_t>().subspan(c % shaped.shape()[0] * plane, plane),
        &result.values<float>()[c * plane],
        [centre = of_channel(mean, c, 0), spread = of_channel(std, c, 1)](uint8_t value) {
          return (static_cast<float>(value) / 255 - centre) / spread;
        });
  }
  return result;
}

Tensor Preprocess::mask(const Tensor& classes) const {
  const Tensor shaped = reshape_image(*this, classes, true);
  return shaped.reshaped({shaped.shape()[1], shaped.shape()[2]}).cast(DType::I64);
}

}  // namespace qatc::data
