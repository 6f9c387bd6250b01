#include "runtime/operators/operator.h"

#include "runtime/operators/operators.h"

namespace qatc::runtime {
namespace {

using Bind = Planner (*)(Binder&);

constexpr std::string_view kQuantized = "quantized::";

Bind find_operator(std::string_view op) {
  static const std::map<std::string_view, Bind> operators = {
      {"adaptive_avg_pool2d", bind_adaptive_avg_pool},
      {"add", bind_add},
      {"affine", bind_affine},
      {"aten", bind_aten},
      {"avg_pool2d", bind_avg_pool},
      {"cat", bind_cat},
      {"conv2d", bind_conv2d},
      {"dequantize", bind_dequantize},
      {"flatten", bind_flatten},
      {"linear", bind_linear},
      {"max_pool2d", bind_max_pool},
      {"mul", bind_mul},
      {"pointwise", bind_table},
      {"quantize", bind_quantize},
      {"relu", bind_relu},
      {"relu6", bind_relu6},
      {"reshape", bind_reshape},
      {"size::arithmetic", bind_size_arithmetic},
      {"size::check", bind_size_check},
      {"size::constant", bind_size_constant},
      {"size::of", bind_size_of},
      {"upsample_bilinear2d", bind_upsample_bilinear},
      {"upsample_nearest2d", bind_upsample_nearest},
  };
  if (op.starts_with(kQuantized)) op.remove_prefix(kQuantized.size());
  const auto found = operators.find(op);
  return found == operators.end() ? nullptr : found->second;
}

}  // namespace

Planner bind_operator(Binder& binder) {
  const Bind bind = find_operator(binder.instruction().op);
  if (!bind) fail("this runtime has no such op; upgrade qatc");
  const bool gives_size = binder.instruction().op.starts_with("size::");
  if (gives_size != (binder.result().dtype == DType::Size)) {
    fail("it cannot give {}", to_string(binder.result()));
  }
  return bind(binder);
}

Binder::Binder(const Program& program, int32_t index, const Instruction* sum,
               std::span<const Layout> layouts, const Kernels& kernels, const AtenHook* hook)
    : program_(program),
      index_(index),
      sum_(sum),
      layouts_(layouts),
      kernels_(kernels),
      hook_(hook) {}

bool Binder::has(size_t operand) const {
  return operand < operand_count() && instruction().operands[operand] != kNoOperand;
}

int32_t Binder::value(size_t operand) const {
  if (!has(operand)) fail("operand {} is missing", operand);
  return instruction().operands[operand];
}

const Tensor& Binder::constant(size_t operand, DType dtype) const {
  const Instruction& source = program_[value(operand)];
  if (source.op != "constant" || source.type.dtype != dtype) {
    fail("operand {} is no {} constant", operand, name_of(dtype));
  }
  return source.attributes.get<Tensor>("value");
}

bool Binder::on_quantized(size_t count, bool any_result) const {
  const bool quantized = instruction().op.starts_with(kQuantized);
  const auto fits = [&](const Type& type) {
    return quantized ? type.is_quantized_activation() : type.is_float();
  };
  for (size_t i = 0; i < count; ++i) {
    if (!fits(type(i))) fail("it cannot take {}", to_string(type(i)));
  }
  if (!fits(result()) && !(any_result && result().is_float())) {
    fail("it cannot give {}", to_string(result()));
  }
  return quantized;
}

const Type& Binder::read_value(int32_t value, Layout layout) {
  const Type& type = program_[value].type;
  if (type.dtype == DType::Size) fail("it takes a tensor, not a size");
  reads_.push_back({value, type.rank() == 4 ? layout : Layout::Plain});
  return type;
}

const Type& Binder::read(size_t operand) {
  return read_value(value(operand), Layout::ChannelsLast);
}

const Type& Binder::read_plain(size_t operand) {
  layout_ = Layout::Plain;
  return read_value(value(operand), Layout::Plain);
}

Layout Binder::read_as_is(size_t operand) {
  layout_ = layouts_[value(operand)];
  read_value(value(operand), layout_);
  return layout_;
}

const Type& Binder::read_shape(size_t operand) {
  reads_.push_back({value(operand), std::nullopt});
  return type(operand);
}

std::optional<Addition> Binder::read_residual() {
  if (!sum_) return std::nullopt;
  const bool is_first = sum_->operands[0] == index_;
  read_value(sum_->operands[is_first ? 1 : 0], Layout::ChannelsLast);
  const Addition sum =
      addition_of(program_[sum_->operands[0]].type, program_[sum_->operands[1]].type, *sum_);
  return is_first ? sum : sum.swapped();
}

}  // namespace qatc::runtime
