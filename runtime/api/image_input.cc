#include "runtime/api/image_input.h"

namespace qatc::runtime {

Program with_image_input(const Program& program, const std::vector<float>& mean,
                         const std::vector<float>& deviation) {
  const auto input = std::ranges::find(program, Op::Input, &Instruction::op);
  const int64_t channels = std::ssize(mean);
  if (input == program.end() || !input->type.is_float() || input->type.rank() != 4)
    fail("its first input is no batch of images");
  const Shape& shape = input->type.shape;
  if (shape[1] != kDynamic && shape[1] != channels)
    fail("it takes {} channels, and there is a mean for {}", shape[1], channels);
  if (!std::ranges::all_of(deviation, [](float x) { return x > 0; }))
    fail("each image_std must be positive");

  Program result(program.begin(), input);
  const auto add = [&](Op op, std::vector<int32_t> operands, Attributes attributes, Type type) {
    result.push_back({op, {}, std::move(operands), std::move(attributes), std::move(type)});
    return static_cast<int32_t>(result.size() - 1);
  };
  int32_t x =
      add(Op::Input, {}, input->attributes, {DType::U8, {shape[0], shape[2], shape[3], channels}});
  x = add(Op::Permute, {x}, attrs::Permute{{0, 3, 1, 2}}, {DType::U8, shape});
  x = add(Op::Cast, {x}, {}, input->type);
  x = add(Op::Pointwise, {x}, attrs::Pointwise{ops::Unary::Divide, 255}, input->type);
  const auto by_channel = [&](const std::vector<float>& values) {
    const Tensor operand = Tensor::of({channels, 1, 1}, values);
    return add(Op::Constant, {}, attrs::Constant{.value = operand}, {DType::F32, operand.shape()});
  };
  x = add(Op::Add, {x, by_channel(mean)}, attrs::Add{-1}, input->type);
  x = add(Op::Binary, {x, by_channel(deviation)}, attrs::Binary{ops::Binary::Div}, input->type);

  const auto first = static_cast<int32_t>(input - program.begin());
  for (Instruction instruction : std::span(input + 1, program.end())) {
    for (int32_t& operand : instruction.operands) operand += operand >= first ? x - first : 0;
    result.push_back(std::move(instruction));
  }
  return result;
}

}  // namespace qatc::runtime
