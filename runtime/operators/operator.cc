#include "runtime/operators/operator.h"

#include "runtime/operators/operators.h"

namespace qatc::runtime {
namespace {

struct Entry {
  std::function<Operator(Binder&)> bind;
  bool takes_images = false;
};

const Entry* find_operator(std::string_view op) {
  constexpr bool kImages = true;
  static const std::map<std::string_view, Entry> operators = {
      {"adaptive_avg_pool2d", {bind_adaptive_avg_pool, kImages}},
      {"adaptive_max_pool2d", {bind_adaptive_max_pool, kImages}},
      {"add", {bind_add, kImages}},
      {"affine", {bind_affine, kImages}},
      {"arange", {bind_arange}},
      {"aten", {bind_aten}},
      {"avg_pool2d", {bind_avg_pool, kImages}},
      {"binary", {bind_binary}},
      {"cast", {bind_cast}},
      {"cat", {bind_cat, kImages}},
      {"compare", {bind_compare}},
      {"conv2d", {bind_conv2d, kImages}},
      {"cumsum", {bind_cumsum}},
      {"dequantize", {bind_dequantize}},
      {"embedding", {bind_embedding}},
      {"expand", {bind_expand}},
      {"flatten", {bind_flatten}},
      {"flip", {bind_flip}},
      {"index", {bind_index}},
      {"layer_norm", {bind_layer_norm}},
      {"linear", {bind_linear}},
      {"matmul", {bind_matmul}},
      {"max_pool2d", {bind_max_pool, kImages}},
      {"mul", {bind_mul, kImages}},
      {"pad", {bind_pad, kImages}},
      {"permute", {bind_permute}},
      {"pointwise", {bind_pointwise}},
      {"put", {bind_put}},
      {"quantize", {bind_quantize}},
      {"reduce", {bind_reduce}},
      {"relu", {bind_relu}},
      {"relu6", {bind_relu6}},
      {"reshape", {bind_reshape}},
      {"roll", {bind_roll}},
      {"size::arithmetic", {bind_size_arithmetic}},
      {"size::check", {bind_size_check}},
      {"size::constant", {bind_size_constant}},
      {"size::of", {bind_size_of}},
      {"slice", {bind_slice}},
      {"softmax", {bind_softmax}},
      {"unfold", {bind_unfold}},
      {"upsample_bilinear2d", {bind_upsample_bilinear, kImages}},
      {"upsample_filtered2d", {bind_upsample_filtered, kImages}},
      {"upsample_nearest2d", {bind_upsample_nearest, kImages}},
      {"where", {bind_where}},
  };
  constexpr std::string_view kQuantized = "quantized::";
  if (op.starts_with(kQuantized)) op.remove_prefix(kQuantized.size());
  const auto found = operators.find(op);
  return found == operators.end() ? nullptr : &found->second;
}

}  // namespace

bool takes_images(std::string_view op) {
  const Entry* entry = find_operator(op);
  return entry && entry->takes_images;
}

Operator bind_operator(Binder& binder) {
  const Entry* entry = find_operator(binder.instruction().op);
  if (!entry) fail("this runtime has no such op; upgrade qatc");
  const bool gives_size = binder.instruction().op.starts_with("size::");
  if (gives_size != (binder.result().dtype == DType::Size)) {
    fail("it cannot give {}", to_string(binder.result()));
  }
  return entry->bind(binder);
}

Binder::Binder(const Program& program, int32_t index, const Instruction* sum,
               const Surroundings& surroundings)
    : program_(program), index_(index), sum_(sum), around_(surroundings) {}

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
  const bool quantized = is_quantized();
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

const Type& Binder::read_value(int32_t value, Layout layout, bool broadcasts) {
  const Type& type = program_[value].type;
  if (type.dtype == DType::Size) fail("it takes a tensor, not a size");
  if (program_[value].op == "constant" && !broadcasts) mix_samples();
  reads_.push_back({value, type.rank() > 2 ? layout : Layout::Plain});
  return type;
}

const Type& Binder::read_channels_last(size_t operand) {
  layout_ = Layout::ChannelsLast;
  return read_value(value(operand), layout_);
}

const Type& Binder::read_plain(size_t operand) {
  layout_ = Layout::Plain;
  return read_value(value(operand), Layout::Plain);
}

Layout Binder::read_as_is(size_t operand) {
  layout_ = layout_of(operand);
  read_value(value(operand), layout_);
  return layout_;
}

Layout Binder::read_alike(size_t count) {
  const auto is_whole = [&](size_t i) { return type(i).rank() == result().rank(); };
  layout_ = Layout::Plain;
  for (size_t i = 0; i < count; ++i) {
    if (is_whole(i)) layout_ = std::max(layout_, layout_of(i));
    // The samples of a shorter operand would not meet those of the others.
    if (!is_whole(i) && program_[value(i)].op != "constant") mix_samples();
  }
  for (size_t i = 0; i < count; ++i)
    read_value(value(i), is_whole(i) ? layout_ : Layout::Plain,
               !is_whole(i) || type(i).rank() == 0 || type(i).shape[0] == 1);
  return layout_;
}

bool Binder::is_extent_of_input(size_t operand, int64_t axis) const {
  if (!has(operand) || axis >= type(0).rank()) return false;
  const Instruction& size = program_[value(operand)];
  if (size.op == "size::constant") {
    return type(0).shape[axis] != kDynamic &&
           type(0).shape[axis] == size.attributes.get<int64_t>("value");
  }
  return size.op == "size::of" && size.operands[0] == value(0) &&
         size.attributes.get<int64_t>("axis") == axis;
}

bool Binder::is_batch_size(size_t operand) const {
  const Instruction& size = program_[value(operand)];
  return size.op == "size::of" && size.attributes.get<int64_t>("axis") == 0;
}

void Binder::read_batch_at(size_t operand) {
  if (!has(operand) || !is_batch_size(operand)) return mix_samples();
  --batch_sizes_;
}

const Type& Binder::read_shape(size_t operand) {
  if (is_batch_size(operand)) ++batch_sizes_;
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
