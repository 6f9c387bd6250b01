#include "runtime/base/geometry.h"
#include "runtime/operators/float_post_ops.h"
#include "runtime/operators/maker.h"
#include "runtime/operators/operators.h"

namespace qatc::runtime {
namespace {

/// Quantizes an NCHW image into a channels-last one. One or three channels need no transposing, so
/// their rows go together.
Planner quantize_planes(const Binder& op, float inverse, OutputStage stage) {
  const bool may_be_absorbed = op.may_be_absorbed();
  return [=, &kernels = op.kernels()](std::span<const Planned> in, int64_t threads) -> StagePlan {
    const Image image = Image::of(in[0].shape);
    const int64_t plane = image.height * image.width;
    const auto rows = [=, &kernels](const Task& task, Range range) {
      auto* planes = as<uint8_t>(task.scratch);
      for (int64_t row = range.begin, together = 1; row < range.end; row += together) {
        const float* from = task.in<float>() + row / image.height * image.plane() +
                            row % image.height * image.width;
        uint8_t* to = task.out<uint8_t>() + row * image.row();
        if (image.channels == 1 || image.channels == 3) {
          together = std::min(range.end - row, image.height - row % image.height);
          const int64_t count = together * image.width;
          require_finite(image.channels == 1
                             ? kernels.quantize(from, count, inverse, stage, to)
                             : kernels.quantize_rgb(from, plane, count, inverse, stage, to));
        } else {
          for (int64_t c = 0; c < image.channels; ++c) {
            require_finite(kernels.quantize(from + c * plane, image.width, inverse, stage,
                                            planes + c * image.width));
          }
          kernels.transpose_bytes(planes, image.channels, image.width, image.width, to,
                                  image.channels);
        }
      }
    };
    const Split split = Split::among(threads, image.batch * image.height, 4 * image.row());
    StagePlan plan{{in[0].shape}, ranged_job("quantize", split, rows, image.row())};
    if (may_be_absorbed)
      plan.result.maker = std::make_shared<Maker>(ImageQuantization{inverse, stage}, image);
    return plan;
  };
}

/// Plans an op that gives a float for each element of its one input, with its post-ops.
Planner over_floats(const Binder& op, const char* kernel, const FloatPostOps::Head& head) {
  return [=, post_ops = FloatPostOps(op)](std::span<const Planned> in, int64_t threads) {
    return post_ops.plan(kernel, in[0].shape, threads, head);
  };
}

}  // namespace

Planner bind_quantize(Binder& op) {
  if (op.result().is_per_token()) return bind_quantize_tokens(op);
  if (op.operand_count() > 1) fail("only tokens can have a centre");
  const Layout layout = op.read_as_is(0);
  if (!op.type(0).is_float() || !op.result().is_quantized_activation()) fail("it has wrong types");
  const float inverse = inverse_scale(op.result().quant());
  const OutputStage stage = output_stage(op.result().quant());
  const Kernels& kernels = op.kernels();
  if (op.type(0).rank() == 4 && layout == Layout::Plain && op.feeds_images()) {
    op.set_result_layout(Layout::ChannelsLast);
    return quantize_planes(op, inverse, stage);
  }
  return over_elements("quantize", [=, &kernels](const Task& task, int64_t first, int64_t count) {
    require_finite(kernels.quantize(task.in<float>() + first, count, inverse, stage,
                                    task.out<uint8_t>() + first));
  });
}

Planner bind_dequantize(Binder& op) {
  op.read_as_is(0);
  if (!op.type(0).is_quantized_activation() || !op.result().is_float()) fail("it has wrong types");
  const Quantization q = op.type(0).quant();
  const Kernels& kernels = op.kernels();
  return over_floats(op, "dequantize", [=, &kernels](const Task& task, Range range, float* out) {
    kernels.dequantize(task.in<uint8_t>() + range.begin, range.size(), q.scale(), q.zero_point,
                       out);
  });
}

Addition addition_of(const Type& a, const Type& b, const Instruction& sum) {
  const double alpha = sum.attributes.get(&attrs::Add::alpha);
  if (!a.is_quantized_activation() || !b.is_quantized_activation() ||
      !sum.type.is_quantized_activation() || !std::isfinite(alpha)) {
    fail("it cannot add {} and {} times {}", to_string(a), alpha, to_string(b));
  }
  return addition(a.quant(), b.quant(), alpha, sum.type.quant(), sum.activation);
}

Planner bind_add(Binder& op) {
  if (!op.on_quantized(2)) return bind_float_binary(op);
  op.read_alike(2);
  const Addition sum = addition_of(op.type(0), op.type(1), op.instruction());
  const Kernels& kernels = op.kernels();
  return over_elements("add", [=, &kernels](const Task& task, int64_t first, int64_t count) {
    kernels.add(task.in<uint8_t>(0) + first, task.in<uint8_t>(1) + first, count, sum,
                task.out<uint8_t>() + first);
  });
}

PostOp activation_of(const Type& input, const Instruction& activation) {
  if (!input.is_quantized_activation() || !activation.type.is_quantized_activation())
    fail("it cannot turn {} into {}", to_string(input), to_string(activation.type));
  if (activation.op != Op::Pointwise)
    return rescale(input.quant(), activation.type.quant(),
                   ops::definition(activation.op).is_activation);
  const Tensor& entries = activation.attributes.get(&attrs::Pointwise::table);
  if (entries.dtype() != DType::U8 || entries.size() != 256) fail("it needs a table of 256 bytes");
  Table table;
  std::ranges::copy(entries.values<uint8_t>(), table.begin());
  return table;
}

Unary function_of(const Instruction& activation) {
  if (activation.op != Op::Pointwise) {
    const auto [low, high] = interval_of(ops::definition(activation.op).is_activation);
    return {Unary::Kind::Clamp, low, high};
  }
  const auto terms = activation.attributes.as<attrs::Pointwise>();
  return {activation.attributes.get(&attrs::Pointwise::function), static_cast<float>(terms.a),
          static_cast<float>(terms.b)};
}

PostOp fastest_form(const Rescale& formula, const Kernels& kernels) {
  if (!kernels.has_byte_permute) {
    const auto fixed_point = kernels.lanes > 0 ? FixedPointRescale::of(formula) : std::nullopt;
    return fixed_point ? PostOp(*fixed_point) : formula;
  }
  Table table;
  for (size_t q = 0; q < table.size(); ++q) table[q] = formula(static_cast<uint8_t>(q));
  return table;
}

void map_bytes(const Kernels& kernels, const PostOp& map, const uint8_t* in, int64_t rows,
               int64_t columns, uint8_t* out, int64_t out_stride) {
  if (const auto* table = std::get_if<Table>(&map))
    return kernels.look_up(in, rows, columns, *table, out, out_stride);
  if (const auto* fixed_point = std::get_if<FixedPointRescale>(&map))
    return kernels.rescale_fixed_point(in, rows, columns, *fixed_point, out, out_stride);
  kernels.rescale(in, rows, columns, std::get<Rescale>(map), out, out_stride);
}

Planner bind_activation(Binder& op) {
  op.read_as_is(0);
  const Kernels& kernels = op.kernels();
  if (op.on_quantized(1)) {
    const PostOp map = activation_of(op.type(0), op.instruction());
    return over_elements(std::holds_alternative<Table>(map) ? "table" : "rescale",
                         [map, &kernels](const Task& task, int64_t first, int64_t count) {
                           map_bytes(kernels, map, task.in<uint8_t>() + first, 1, count,
                                     task.out<uint8_t>() + first, 0);
                         });
  }
  const Unary function = function_of(op.instruction());
  return over_floats(op, "pointwise_float",
                     [=, &kernels](const Task& task, Range range, float* out) {
                       kernels.map(function, task.in<float>() + range.begin, range.size(), out);
                     });
}

}  // namespace qatc::runtime
