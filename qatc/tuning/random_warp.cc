#include "qatc/tuning/random_warp.h"

#include <cmath>

#include "compiler/eval/math.h"

namespace qatc::tuning {

using namespace math;

bool can_warp(std::span<const Tensor> inputs) {
  constexpr int64_t kLeastSide = 16;
  const Shape& shape = inputs[0].shape();
  return inputs.size() == 1 && inputs[0].dtype() == DType::F32 && shape.size() == 4 &&
         std::min(shape[2], shape[3]) >= kLeastSide;
}

Tensor random_warp(const Tensor& images, std::mt19937_64& random) {
  const auto between = [&](float low, float high) {
    return std::uniform_real_distribution(low, high)(random);
  };
  std::vector<float> maps;
  for (int64_t i = 0; i < images.shape()[0]; ++i) {
    const float zoom = std::exp(between(-0.55F, 0.25F));
    const float angle = between(-0.3F, 0.3F);
    const float mirror = random() % 2 ? 1 : -1;
    const float cos = zoom * std::cos(angle), sin = zoom * std::sin(angle);
    maps.insert(maps.end(), {mirror * cos, -sin, between(-0.3F, 0.3F), mirror * sin, cos,
                             between(-0.3F, 0.3F)});
  }
  return warp(images, Tensor::of({images.shape()[0], 2, 3}, maps));
}

}  // namespace qatc::tuning
