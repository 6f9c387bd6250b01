#pragma once

#include "runtime/model.h"
#include "tests/support/catch.h"
#include "tests/support/random.h"

namespace qatc::runtime {

inline Instruction int8(Instruction instruction) {
  instruction.quantized = true;
  return instruction;
}

/// quantize, conv, a residual conv and add, max pooling, and a conv that gives float.
inline Program small_program() {
  test::Random random(3);
  const Shape image = {kDynamic, 16, kDynamic, kDynamic};
  const Type bytes{DType::U8, image, Quantization{{0.05F}, 120}};
  const Tensor weight = random.integers(DType::I8, {16, 16, 3, 3}, -60, 60);
  const Tensor bias = random.integers(DType::I32, {16}, -999, 999);
  const Attributes same = {{"padding", Ints{1, 1}}};
  return {
      {Op::Input, {}, {}, {{"name", "x"}}, {DType::F32, image}},
      {Op::Constant,
       {},
       {},
       {{"value", weight}},
       {DType::I8, weight.shape(), Quantization{{0.002F}}}},
      {Op::Constant,
       {},
       {},
       {{"value", bias}},
       {DType::I32, bias.shape(), Quantization{{1e-4F}, 0, 32}}},
      {Op::Quantize, {}, {0}, {}, bytes},
      int8({Op::Conv2d, Activation::Relu, {3, 1, 2}, same, bytes, {{"block.conv1"}, "net.py:7"}}),
      int8({Op::Conv2d, {}, {4, 1}, same, bytes}),
      int8({Op::Add, {}, {3, 5}, {{"alpha", -0.5}}, bytes}),
      {Op::MaxPool2d, {}, {6}, {{"kernel", Ints{2, 2}}, {"stride", Ints{2, 2}}}, bytes},
      int8({Op::Conv2d, {}, {7, 1, 2}, {}, {DType::F32, image}}),
      {Op::Output, {}, {8}},
  };
}

}  // namespace qatc::runtime
