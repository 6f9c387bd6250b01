#include "qatc/tuning/patches.h"

#include "compiler/eval/math.h"
#include "runtime/base/geometry.h"

namespace qatc::tuning {
namespace {

using namespace math;

/// The index of the input that `tap` meets for the index `out` of the result, or -1.
int64_t source_of(const Window& window, bool transposed, int axis, int64_t out, int64_t tap,
                  int64_t extent) {
  const int64_t offset = tap * window.dilation[axis] - window.padding[axis];
  const int64_t stride = window.stride[axis];
  if (transposed && (out - offset) % stride != 0) return -1;
  const int64_t index = transposed ? (out - offset) / stride : out * stride + offset;
  return index >= 0 && index < extent ? index : -1;
}

}  // namespace

Patches::Patches(const ir::Node& layer)
    : layer_(layer),
      weight_(layer.operand(1)->type().shape),
      groups_(layer.get(&attrs::Conv::groups)) {}

Shape Patches::result_for(const Shape& image) const {
  return layer_.as<attrs::Conv>().shape(image, weight_);
}

int64_t Patches::places(const Shape& input) const {
  if (layer_.is(ir::Op::Linear)) return element_count(input) / weight_[1];
  return element_count(result_for(input)) / weight_[0];
}

std::vector<int64_t> Patches::draw(const Shape& input, int64_t count,
                                   std::mt19937_64& random) const {
  // One from each stretch, which covers the input more evenly than independent draws.
  const int64_t all = places(input);
  std::vector<int64_t> drawn(std::min(count, all));
  for (int64_t i = 0; int64_t& place : drawn) {
    const int64_t first = i * all / std::ssize(drawn);
    const int64_t end = ++i * all / std::ssize(drawn);
    place = first + static_cast<int64_t>(random() % static_cast<uint64_t>(end - first));
  }
  return drawn;
}

Tensor Patches::at(const Tensor& input, std::span<const int64_t> places) const {
  Tensor patches(DType::F32, {groups_, std::ssize(places), element_count(weight_) / weight_[0]});
  const float* in = input.values<float>().data();
  float* out = patches.values<float>().data();
  const int64_t channels = weight_[1];
  if (layer_.is(ir::Op::Linear)) {
    for (const int64_t place : places) out = std::copy_n(in + place * channels, channels, out);
    return patches;
  }

  const Shape& from = input.shape();
  const Shape to = result_for(from);
  const Window window = layer_.as<attrs::Conv>().window(weight_);
  const bool transposed = layer_.get(&attrs::Conv::transposed);
  const int64_t plane = from[2] * from[3];
  std::vector<int64_t> offsets(window.taps());
  for (int64_t row = 0; const int64_t place : places) {
    for (int64_t tap = 0; int64_t& offset : offsets) {
      const int64_t y =
          source_of(window, transposed, 0, place / to[3] % to[2], tap / window.kernel[1], from[2]);
      const int64_t x =
          source_of(window, transposed, 1, place % to[3], tap % window.kernel[1], from[3]);
      offset = y < 0 || x < 0 ? -1 : y * from[3] + x;
      ++tap;
    }
    const float* channel = in + place / (to[2] * to[3]) * from[1] * plane;
    for (int64_t group = 0; group < groups_; ++group) {
      float* next = out + (group * std::ssize(places) + row) * patches.shape()[2];
      for (int64_t c = 0; c < channels; ++c, channel += plane) {
        for (const int64_t offset : offsets) *next++ = offset < 0 ? 0 : channel[offset];
      }
    }
    ++row;
  }
  return patches;
}

Tensor Patches::results_at(const Tensor& result, std::span<const int64_t> places) const {
  const int64_t plane = layer_.is(ir::Op::Linear) ? 1 : result.shape()[2] * result.shape()[3];
  const int64_t each = weight_[0] / groups_;
  Tensor picked(DType::F32, {groups_, std::ssize(places), each});
  const float* in = result.values<float>().data();
  float* out = picked.values<float>().data();
  for (int64_t first = 0; first < weight_[0]; first += each) {
    for (const int64_t place : places) {
      for (int64_t c = first; c < first + each; ++c)
        *out++ = in[(place / plane * weight_[0] + c) * plane + place % plane];
    }
  }
  return picked;
}

Tensor times_patches(const Tensor& weight, const Tensor& inputs) {
  const int64_t groups = inputs.shape()[0];
  return matmul(
      inputs, transposed(weight.reshaped({groups, weight.shape()[0] / groups, inputs.shape()[2]})));
}

}  // namespace qatc::tuning
