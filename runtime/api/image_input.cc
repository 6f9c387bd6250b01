#include "runtime/api/image_input.h"

namespace qatc::runtime {

Program with_image_input(const Program& program, const std::vector<float>& mean,
                         const std::vector<float>& deviation) {
  const auto input = std::ranges::find(program, "input", &Instruction::op);
  const int64_t channels = std::ssize(mean);
  if (input == program.end() || !input->type.is_float() || input->type.rank() != 4)
    fail("its first input is no batch of images");
  const Shape& shape = input->type.shape;
  if (shape[1] != kDynamic && shape[1] != channels)
    fail("it takes {} channels, and there is a mean for {}", shape[1], channels);
  if (!std::ranges::all_of(deviation, [](float x) { return x > 0; }))
    fail("each image_std must be positive");

  Program result(program.begin(), input);
  const auto add = [&](std::string op, std::vector<int32_t> operands, Attributes attributes,
                       Type type) {
    result.push_back(
        {std::move(op), {}, std::move(operands), std::move(attributes), std::move(type)});
    return static_cast<int32_t>(result.size() - 1);
  };
  int32_t x =
      add("input", {}, input->attributes, {DType::U8, {shape[0], shape[2], shape[3], channels}});
  x = add("permute", {x}, {{"order", Ints{0, 3, 1, 2}}}, {DType::U8, shape});
  x = add("cast", {x}, {}, input->type);
  x = add("pointwise", {x}, {{"function", "divide"}, {"a", 255.0}}, input->type);
  const auto apply = [&](const char* function, double alpha, const std::vector<float>& values) {
    const Tensor operand = Tensor::of({channels, 1, 1}, values);
    const int32_t constant =
        add("constant", {}, {{"value", operand}}, {DType::F32, operand.shape()});
    x = add("binary", {x, constant}, {{"function", function}, {"alpha", alpha}}, input->type);
  };
  apply("add", -1, mean);
  apply("div", 1, deviation);

  const auto first = static_cast<int32_t>(input - program.begin());
  for (Instruction instruction : std::span(input + 1, program.end())) {
    for (int32_t& operand : instruction.operands) operand += operand >= first ? x - first : 0;
    result.push_back(std::move(instruction));
  }
  return result;
}

}  // namespace qatc::runtime
