// Each of these serves an op's float and its quantized form.
#pragma once

#include "runtime/base/geometry.h"
#include "runtime/operators/operator.h"

namespace qatc::runtime {

// convolution.cc
Planner bind_conv2d(Binder& op);
Planner bind_linear(Binder& op);

// tokens.cc
/// Rounds rows of floats, as the `quantize` in an op's chain does, after its `hadamard` if it has
/// one.
class TokenQuantizer {
 public:
  explicit TokenQuantizer(const Binder& op);
  /// Throws Error unless the rows of this shape fit the centre and the gains.
  void check(const Shape& shape) const;
  int64_t scratch_bytes() const { return gains_ ? 2 * gains_->bytes() : 0; }
  void operator()(Rows<const float> in, int64_t count, int64_t width, std::byte* scratch,
                  std::byte* out) const;

 private:
  const Kernels& kernels_;
  int32_t top_ = 0;
  std::optional<Tensor> gains_, centre_;
};
Planner bind_quantize_tokens(Binder& op);
Planner bind_hadamard(Binder& op);
Planner bind_token_linear(Binder& op);

// attention.cc
Planner bind_attention(Binder& op);

// recurrent.cc
Planner bind_recurrent(Binder& op);

// elementwise.cc
Planner bind_quantize(Binder& op);
Planner bind_dequantize(Binder& op);
Planner bind_add(Binder& op);
Planner bind_activation(Binder& op);
Addition addition_of(const Type& a, const Type& b, const Instruction& sum);
/// Of an int8 pointwise op or ReLU.
PostOp activation_of(const Type& input, const Instruction& activation);
/// Of a float pointwise op or ReLU.
Unary function_of(const Instruction& activation);
/// The formula, its table, or its form in fixed point. The scalar reference keeps the formula.
PostOp fastest_form(const Rescale& formula, const Kernels& kernels);
/// Applies any PostOp but an Addition to dense rows, and writes them `out_stride` apart.
void map_bytes(const Kernels& kernels, const PostOp& map, const uint8_t* in, int64_t rows,
               int64_t columns, uint8_t* out, int64_t out_stride);

// affine.cc
Planner bind_affine(Binder& op);

// arithmetic.cc
Planner bind_binary(Binder& op);
Planner bind_float_binary(Binder& op);
/// Of a float add, mul or binary op.
Binary binary_of(const Instruction& arithmetic);
Planner bind_compare(Binder& op);
Planner bind_where(Binder& op);
Planner bind_cast(Binder& op);

// multiplication.cc
Planner bind_mul(Binder& op);
Planner bind_matmul(Binder& op);

// reduction.cc
Planner bind_reduce(Binder& op);
Planner bind_cumsum(Binder& op);
Planner bind_softmax(Binder& op);

// layer_norm.cc
Planner bind_layer_norm(Binder& op);

// pooling.cc
Planner bind_max_pool(Binder& op);
Planner bind_avg_pool(Binder& op);
Planner bind_adaptive_avg_pool(Binder& op);
Planner bind_adaptive_max_pool(Binder& op);

// upsampling.cc
Planner bind_upsample_nearest(Binder& op);
Planner bind_upsample_bilinear(Binder& op);
Planner bind_upsample_filtered(Binder& op);

// sampling.cc
Planner bind_grid_sample(Binder& op);

// concatenation.cc
Planner bind_cat(Binder& op);

// movement.cc
Mover bind_flatten(Binder& op);
Mover bind_reshape(Binder& op);
Mover bind_expand(Binder& op);
Mover bind_permute(Binder& op);
Mover bind_slice(Binder& op);
Mover bind_pad(Binder& op);
Mover bind_roll(Binder& op);
Mover bind_flip(Binder& op);
Mover bind_unfold(Binder& op);

// indexing.cc
Planner bind_embedding(Binder& op);
Planner bind_index(Binder& op);
Planner bind_put(Binder& op);
Planner bind_top_k(Binder& op);
Planner bind_arange(Binder& op);

// sizes.cc
Planner bind_size_of(Binder& op);
Planner bind_size_constant(Binder& op);
Planner bind_size_arithmetic(Binder& op);
Planner bind_size_check(Binder& op);

// aten.cc
Planner bind_aten(Binder& op);

inline Operator bind(Op op, Binder& binder) {
  using Bind = std::function<Operator(Binder&)>;
  static const std::map<Op, Bind> binders = {
      {Op::AdaptiveAvgPool2d, bind_adaptive_avg_pool},
      {Op::AdaptiveMaxPool2d, bind_adaptive_max_pool},
      {Op::Add, bind_add},
      {Op::Affine, bind_affine},
      {Op::Arange, bind_arange},
      {Op::Aten, bind_aten},
      {Op::Attention, bind_attention},
      {Op::AvgPool2d, bind_avg_pool},
      {Op::Binary, bind_binary},
      {Op::Cast, bind_cast},
      {Op::Cat, bind_cat},
      {Op::Compare, bind_compare},
      {Op::Conv2d, bind_conv2d},
      {Op::Cumsum, bind_cumsum},
      {Op::Dequantize, bind_dequantize},
      {Op::Embedding, bind_embedding},
      {Op::Expand, bind_expand},
      {Op::Flatten, bind_flatten},
      {Op::Flip, bind_flip},
      {Op::GridSample, bind_grid_sample},
      {Op::Hadamard, bind_hadamard},
      {Op::Index, bind_index},
      {Op::LayerNorm, bind_layer_norm},
      {Op::Linear, bind_linear},
      {Op::MatMul, bind_matmul},
      {Op::MaxPool2d, bind_max_pool},
      {Op::Mul, bind_mul},
      {Op::Pad, bind_pad},
      {Op::Permute, bind_permute},
      {Op::Pointwise, bind_activation},
      {Op::Put, bind_put},
      {Op::Quantize, bind_quantize},
      {Op::Recurrent, bind_recurrent},
      {Op::Reduce, bind_reduce},
      {Op::Relu, bind_activation},
      {Op::Relu6, bind_activation},
      {Op::Reshape, bind_reshape},
      {Op::Roll, bind_roll},
      {Op::SizeArithmetic, bind_size_arithmetic},
      {Op::SizeCheck, bind_size_check},
      {Op::SizeConstant, bind_size_constant},
      {Op::SizeOf, bind_size_of},
      {Op::Slice, bind_slice},
      {Op::Softmax, bind_softmax},
      {Op::TopK, bind_top_k},
      {Op::Unfold, bind_unfold},
      {Op::UpsampleBilinear2d, bind_upsample_bilinear},
      {Op::UpsampleFiltered2d, bind_upsample_filtered},
      {Op::UpsampleNearest2d, bind_upsample_nearest},
      {Op::Where, bind_where},
  };
  const auto found = binders.find(op);
  if (found == binders.end())
    fail("it is an op of prepared models, and has no kernel; convert the model");
  return found->second(binder);
}

/// A job that calls `work(task, range)` on ranges that cover [0, total).
template <class Work>
Job ranged_job(std::string kernel, Split split, const Work& work, int64_t scratch = 0) {
  return {std::move(kernel), split.parts(), scratch,
          [split, work](const Task& task) { work(task, split[task.index]); }};
}

/// Plans `work(task, first, count)` over the elements of inputs that have one shape.
template <class Work>
Planner over_elements(const char* kernel, const Work& work) {
  return [=](std::span<const Planned> in, int64_t threads) -> StagePlan {
    const Shape shape = common_shape(in.front().shape, in.back().shape);
    return {
        {shape},
        ranged_job(kernel, Split::among(threads, element_count(shape), 2, kCacheLine),
                   [=](const Task& task, Range range) { work(task, range.begin, range.size()); })};
  };
}

inline std::vector<Shape> shapes_of(std::span<const Planned> values) {
  std::vector<Shape> shapes;
  for (const Planned& value : values) shapes.push_back(value.shape);
  return shapes;
}

/// For ops on plain numbers: the dtypes of the first operands, and of the result.
inline void require_types(const Binder& op, std::initializer_list<DType> operands, DType result) {
  for (size_t i = 0; const DType dtype : operands) {
    const Type& type = op.type(i++);
    if (type.dtype != dtype || type.quantization) fail("it cannot take {}", to_string(type));
  }
  if (op.result().dtype != result || op.result().quantization)
    fail("it cannot give {}", to_string(op.result()));
}

/// For an op that gives uint8, or float straight from its accumulators.
inline Epilogue epilogue_of(const Binder& op) {
  const Activation activation = op.instruction().activation;
  if (op.result().is_float())
    return {.kind = Epilogue::Kind::Float, .interval = interval_of(activation)};
  return {.stage = output_stage(op.result().quant(), activation)};
}

inline float output_scale(const Type& result) {
  return result.is_float() ? 1 : result.quant().scale();
}

inline void read_size(Binder& op, size_t operand) {
  if (op.read_shape(operand).dtype != DType::Size) fail("operand {} is no size", operand);
}

/// For ops that only move or pick elements.
inline void require_same_elements(const Binder& op, size_t operand = 0) {
  const Type& type = op.type(operand);
  if (type.dtype != op.result().dtype || type.quantization != op.result().quantization) {
    fail("it cannot turn {} into {}", to_string(type), to_string(op.result()));
  }
}

}  // namespace qatc::runtime
