#pragma once

#include "runtime/model.h"
#include "tests/support/catch.h"
#include "tests/support/random.h"

namespace qatc::runtime {

/// quantize, conv, a residual conv and add, max pooling, and a conv that gives float.
inline Program small_program() {
  test::Random random(3);
  const Shape image = {kDynamic, 16, kDynamic, kDynamic};
  const Type bytes{DType::U8, image, Quantization{{0.05F}, 120}};
  const Tensor weight = random.integers(DType::I8, {16, 16, 3, 3}, -60, 60);
  const Tensor bias = random.integers(DType::I32, {16}, -999, 999);
  const Attributes same = {{"padding", Ints{1, 1}}};
  return {
      {"input", {}, {}, {{"name", "x"}}, {DType::F32, image}},
      {"constant",
       {},
       {},
       {{"value", weight}},
       {DType::I8, weight.shape(), Quantization{{0.002F}}}},
      {"constant",
       {},
       {},
       {{"value", bias}},
       {DType::I32, bias.shape(), Quantization{{1e-4F}, 0, 32}}},
      {"quantize", {}, {0}, {}, bytes},
      {"quantized::conv2d",
       Activation::Relu,
       {3, 1, 2},
       same,
       bytes,
       {{"block.conv1"}, "net.py:7"}},
      {"quantized::conv2d", {}, {4, 1}, same, bytes},
      {"quantized::add", {}, {3, 5}, {{"alpha", -0.5}}, bytes},
      {"max_pool2d", {}, {6}, {{"kernel", Ints{2, 2}}, {"stride", Ints{2, 2}}}, bytes},
      {"quantized::conv2d", {}, {7, 1, 2}, {}, {DType::F32, image}},
      {"output", {}, {8}},
  };
}

}  // namespace qatc::runtime
