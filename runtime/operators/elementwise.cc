#include "runtime/base/geometry.h"
#include "runtime/kernels/reference.h"
#include "runtime/operators/operators.h"

namespace qatc::runtime {
namespace {

/// Plans `work(task, first, count)` over the elements of inputs that have one shape.
template <class Work>
Planner over_elements(const char* kernel, const Work& work) {
  return [=](std::span<const Planned> in, int64_t threads) -> Step {
    const Shape shape = common_shape(in.front().shape, in.back().shape);
    return {
        {shape},
        ranged_job(kernel, Split::among(threads, element_count(shape), 2, kCacheLine),
                   [=](const Task& task, Range range) { work(task, range.begin, range.size()); })};
  };
}

/// Quantizes an NCHW image into a channels-last one, row by row.
Planner quantize_planes(const Kernels& kernels, float inverse, OutputStage stage) {
  return [=, &kernels](std::span<const Planned> in, int64_t threads) -> Step {
    const Image image = Image::of(in[0].shape);
    const int64_t plane = image.height * image.width;
    const auto rows = [=, &kernels](const Task& task, Range range) {
      auto* planes = as<uint8_t>(task.scratch);
      for (int64_t row = range.begin; row < range.end; ++row) {
        const float* from = task.in<float>() + row / image.height * image.plane() +
                            row % image.height * image.width;
        uint8_t* to = task.out<uint8_t>() + row * image.row();
        if (image.channels == 3) {
          kernels.quantize_rgb(from, plane, image.width, inverse, stage, to);
        } else if (image.channels == 1) {
          kernels.quantize(from, image.width, inverse, stage, to);
        } else {
          for (int64_t c = 0; c < image.channels; ++c) {
            kernels.quantize(from + c * plane, image.width, inverse, stage,
                             planes + c * image.width);
          }
          reference::transpose(planes, image.channels, image.width, image.width, to,
                               image.channels);
        }
      }
    };
    const Split split = Split::among(threads, image.batch * image.height, 4 * image.row());
    return {{in[0].shape}, ranged_job("quantize", split, rows, image.row())};
  };
}

Planner bind_clamp(Binder& op, Activation activation) {
  op.read_as_is(0);
  if (!op.on_quantized(1)) {
    const Interval interval = interval_of(activation);
    return over_elements("clamp_float", [=](const Task& task, int64_t first, int64_t count) {
      for (int64_t i = first; i < first + count; ++i) {
        task.out<float>()[i] = interval.clamp(task.in<float>()[i]);
      }
    });
  }
  const Rescale formula = rescale(op.type(0).quant(), op.result().quant(), activation);
  return over_elements("rescale", [formula, &kernels = op.kernels()](const Task& task,
                                                                     int64_t first, int64_t count) {
    kernels.rescale(task.in<uint8_t>() + first, 1, count, formula, task.out<uint8_t>() + first, 0);
  });
}

}  // namespace

Planner bind_quantize(Binder& op) {
  const Layout layout = op.read_as_is(0);
  if (!op.type(0).is_float() || !op.result().is_quantized_activation()) fail("it has wrong types");
  const float inverse = inverse_scale(op.result().quant());
  const OutputStage stage = output_stage(op.result().quant());
  const Kernels& kernels = op.kernels();
  op.set_result_layout(Layout::ChannelsLast);
  if (op.type(0).rank() == 4 && layout == Layout::Plain) {
    return quantize_planes(kernels, inverse, stage);
  }
  return over_elements("quantize", [=, &kernels](const Task& task, int64_t first, int64_t count) {
    kernels.quantize(task.in<float>() + first, count, inverse, stage, task.out<uint8_t>() + first);
  });
}

Planner bind_dequantize(Binder& op) {
  op.read_as_is(0);
  if (!op.type(0).is_quantized_activation() || !op.result().is_float()) fail("it has wrong types");
  const Quantization q = op.type(0).quant();
  const Kernels& kernels = op.kernels();
  return over_elements("dequantize", [=, &kernels](const Task& task, int64_t first, int64_t count) {
    kernels.dequantize(task.in<uint8_t>() + first, count, q.scale(), q.zero_point,
                       task.out<float>() + first);
  });
}

Addition addition_of(const Type& a, const Type& b, const Instruction& sum) {
  const double alpha = sum.attributes.get_or("alpha", 1.0);
  if (!a.is_quantized_activation() || !b.is_quantized_activation() ||
      !sum.type.is_quantized_activation() || !std::isfinite(alpha)) {
    fail("it cannot add {} and {} times {}", to_string(a), alpha, to_string(b));
  }
  return addition(a.quant(), b.quant(), alpha, sum.type.quant(), sum.activation);
}

Planner bind_add(Binder& op) {
  op.read(0);
  op.read(1);
  if (!op.on_quantized(2)) {
    const auto alpha = static_cast<float>(op.attributes().get_or("alpha", 1.0));
    const Interval interval = interval_of(op.instruction().activation);
    return over_elements("add_float", [=](const Task& task, int64_t first, int64_t count) {
      for (int64_t i = first; i < first + count; ++i) {
        task.out<float>()[i] = interval.clamp(task.in<float>(0)[i] + alpha * task.in<float>(1)[i]);
      }
    });
  }
  const Addition sum = addition_of(op.type(0), op.type(1), op.instruction());
  const Kernels& kernels = op.kernels();
  return over_elements("add", [=, &kernels](const Task& task, int64_t first, int64_t count) {
    kernels.add(task.in<uint8_t>(0) + first, task.in<uint8_t>(1) + first, count, sum,
                task.out<uint8_t>() + first);
  });
}

Planner bind_table(Binder& op) {
  op.read_as_is(0);
  const auto& table = op.attributes().get<Tensor>("table");
  if (!op.on_quantized(1) || table.dtype() != DType::U8 || table.size() != 256)
    fail("it needs a table of 256 bytes");
  return over_elements(
      "table", [table, &kernels = op.kernels()](const Task& task, int64_t first, int64_t count) {
        kernels.look_up(task.in<uint8_t>() + first, count, as<uint8_t>(table.data()),
                        task.out<uint8_t>() + first);
      });
}

Planner bind_relu(Binder& op) { return bind_clamp(op, Activation::Relu); }
Planner bind_relu6(Binder& op) { return bind_clamp(op, Activation::Relu6); }

Planner bind_affine(Binder& op) {
  const Type& input = op.read(0);
  const bool quantized = op.on_quantized(1);
  const auto gains = op.constant(1, DType::F32).values<float>();
  const auto shifts = op.constant(2, DType::F32).values<float>();
  const auto finite = [](float x) { return std::isfinite(x); };
  if (input.rank() < 2 || gains.size() != shifts.size() || !std::ranges::all_of(gains, finite) ||
      !std::ranges::all_of(shifts, finite)) {
    fail("it needs a finite gain and shift for each channel");
  }
  const Activation activation = op.instruction().activation;
  const Quantization from = quantized ? input.quant() : Quantization{{1}};
  const Quantization to = quantized ? op.result().quant() : Quantization{{1}};

  return [=, &kernels = op.kernels()](std::span<const Planned> in, int64_t threads) -> Step {
    const Shape& shape = in[0].shape;
    if (shape[1] != std::ssize(gains)) {
      fail("expected {} channels, but its input is {}", gains.size(), to_string(shape));
    }
    // Equation (11), for one row in memory: every channel, as often as it repeats.
    const int64_t repeats = shape.size() == 4 ? 1 : element_count(std::span(shape).subspan(2));
    std::vector<float> multipliers;
    std::vector<float> offsets;
    for (size_t c = 0; c < gains.size(); ++c) {
      multipliers.insert(multipliers.end(), repeats,
                         multiplier(double{gains[c]} * from.scale(), to.scale()));
      offsets.insert(offsets.end(), repeats, multiplier(shifts[c], to.scale()));
    }
    const int64_t row = std::ssize(offsets);
    const OutputStage stage = output_stage(to, activation);
    const Interval interval = interval_of(activation);
    const auto rows = [=, &kernels](const Task& task, Range range) {
      const int64_t first = range.begin * row;
      if (quantized) {
        return kernels.affine(task.in<uint8_t>() + first, range.size(), row, from.zero_point,
                              multipliers.data(), offsets.data(), stage,
                              task.out<uint8_t>() + first);
      }
      for (int64_t at = first; at < range.end * row; at += row) {
        for (int64_t i = 0; i < row; ++i) {
          task.out<float>()[at + i] =
              interval.clamp(task.in<float>()[at + i] * multipliers[i] + offsets[i]);
        }
      }
    };
    const Split split = Split::among(threads, element_count(shape) / row, row);
    return {{shape}, ranged_job(quantized ? "affine" : "affine_float", split, rows)};
  };
}

}  // namespace qatc::runtime
