#include "runtime/operators/operator.h"

#include "runtime/operators/operators.h"

namespace qatc::runtime {

Operator bind_operator(Binder& binder) {
  const ops::OpDef& def = ops::definition(binder.instruction().op);
  if ((def.result == ops::ResultType::Size) != (binder.result().dtype == DType::Size)) {
    fail("it cannot give {}", to_string(binder.result()));
  }
  if (!binder.is_appendix()) return bind(def.op, binder);
  binder.read_plain(0);
  return [](std::span<const Planned> in, int64_t /*threads*/) { return StagePlan{{in[0].shape}}; };
}

Binder::Binder(const Program& program, const Chain& chain, Surroundings& surroundings)
    : program_(program), index_(chain.head()), chain_(chain), around_(surroundings) {}

bool Binder::has(size_t operand) const {
  return operand < operand_count() && instruction().operands[operand] != kNoOperand;
}

int32_t Binder::value(size_t operand) const {
  if (!has(operand)) fail("operand {} is missing", operand);
  return instruction().operands[operand];
}

const Tensor& Binder::constant(size_t operand, DType dtype) const {
  const Instruction& source = program_[value(operand)];
  if (source.op != Op::Constant || source.type.dtype != dtype) {
    fail("operand {} is no {} constant", operand, name_of(dtype));
  }
  return source.attributes.get(&attrs::Constant::value);
}

std::shared_ptr<SharedMatrix> Binder::matrix(size_t operand, int64_t parts, int32_t token_bits) {
  const Tensor& weight = constant(operand, is_quantized() ? DType::I8 : DType::F32);
  auto& found = around_.matrices[{value(operand), parts, token_bits}];
  if (!found) {
    found =
        std::make_shared<SharedMatrix>(weight, type(operand), parts, token_bits, kernels(), pool());
  }
  return found;
}

AlignedVector<float> Binder::padded_bias(size_t operand, int64_t channels) const {
  const Tensor bias = floats(instruction(), operand).value_or(Tensor(DType::F32, {channels}));
  if (bias.shape() != Shape{channels}) fail("its bias does not fit its weight");
  return PackedMatrix::padded(bias.values<float>());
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
  if (type.is_per_token()) fail("it cannot take {}", to_string(type));
  if (program_[value].op == Op::Constant && !broadcasts) mix_samples();
  reads_.push_back({value, type.rank() > 2 ? layout : Layout::Plain});
  return type;
}

const Type& Binder::read_channels_last(size_t operand) {
  layout_ = Layout::ChannelsLast;
  return read_value(value(operand), layout_);
}

const Type& Binder::read_plain(size_t operand, bool broadcasts) {
  layout_ = Layout::Plain;
  return read_value(value(operand), Layout::Plain, broadcasts);
}

const Type& Binder::read_tokens(size_t operand) {
  layout_ = Layout::Plain;
  reads_.push_back({value(operand), layout_});
  return type(operand);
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
    if (!is_whole(i) && program_[value(i)].op != Op::Constant) mix_samples();
  }
  for (size_t i = 0; i < count; ++i)
    read_value(value(i), is_whole(i) ? layout_ : Layout::Plain,
               !is_whole(i) || type(i).rank() == 0 || type(i).shape[0] == 1);
  return layout_;
}

bool Binder::is_extent_of_input(size_t operand, int64_t axis) const {
  if (!has(operand) || axis >= type(0).rank()) return false;
  const Instruction& size = program_[value(operand)];
  if (size.op == Op::SizeConstant) {
    return type(0).shape[axis] != kDynamic &&
           type(0).shape[axis] == size.attributes.get(&attrs::Size::value);
  }
  return size.op == Op::SizeOf && size.operands[0] == value(0) &&
         size.attributes.get(&attrs::Axis::axis) == axis;
}

bool Binder::is_batch_size(size_t operand) const {
  const Instruction& size = program_[value(operand)];
  return size.op == Op::SizeOf && size.attributes.get(&attrs::Axis::axis) == 0;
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

std::vector<const Instruction*> Binder::post_ops() const {
  std::vector<const Instruction*> rest;
  for (const int32_t index : std::span(chain_.instructions).subspan(1))
    rest.push_back(&program_[index]);
  for (const int32_t index : chain_.appendix) rest.push_back(&program_[index]);
  return rest;
}

const Instruction* Binder::post_op(Op op) const {
  for (const Instruction* next : post_ops()) {
    if (next->op == op) return next;
  }
  return nullptr;
}

bool Binder::read_residual() {
  const Instruction* add = post_op(Op::Add);
  if (!add) return false;
  const bool is_first = std::ranges::count(chain_.instructions, add->operands[0]) > 0;
  read_value(add->operands[is_first ? 1 : 0], layout_);
  return true;
}

std::optional<Tensor> Binder::floats(const Instruction& user, size_t operand) const {
  if (operand >= user.operands.size() || user.operands[operand] == kNoOperand) return std::nullopt;
  const Instruction& source = program_[user.operands[operand]];
  if (source.op != Op::Constant || !source.type.is_float())
    fail("operand {} is no float32 constant", operand);
  return source.attributes.get(&attrs::Constant::value);
}

std::vector<PostOp> Binder::read_post_ops() {
  read_residual();
  std::vector<PostOp> post_ops;
  for (size_t i = 1; i < chain_.instructions.size(); ++i) {
    const Instruction& next = program_[chain_.instructions[i]];
    const Type& input = program_[chain_.instructions[i - 1]].type;
    at_place(next.describe(), [&] {
      if (next.op != Op::Add) return post_ops.push_back(activation_of(input, next));
      const bool is_first = next.operands[0] == chain_.instructions[i - 1];
      const Addition sum =
          addition_of(program_[next.operands[0]].type, program_[next.operands[1]].type, next);
      post_ops.emplace_back(is_first ? sum : sum.swapped());
    });
  }
  if (chain_.part) {
    const Rescale to_whole = rescale(program_[chain_.result()].type.quant(),
                                     program_[chain_.part->whole].type.quant(), Activation::None);
    post_ops.push_back(fastest_form(to_whole, kernels()));
  }
  return post_ops;
}

int64_t Binder::output_stride() const {
  return chain_.part ? program_[chain_.part->whole].type.shape[1] : 0;
}

}  // namespace qatc::runtime
