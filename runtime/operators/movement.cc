// The operators that put elements in another place: cat, the reshapes, and changes of layout.
#include <cstring>

#include "runtime/base/geometry.h"
#include "runtime/kernels/reference.h"
#include "runtime/operators/operators.h"

namespace qatc::runtime {
namespace {

Step plan_copy(const Shape& shape, DType dtype, int64_t threads) {
  const Split split = Split::among(threads, element_count(shape) * size_of(dtype), 1, kCacheLine);
  return {{shape}, ranged_job("copy", split, [](const Task& task, Range range) {
            std::memcpy(task.output + range.begin, task.inputs[0] + range.begin, range.size());
          })};
}

/// Transposes each image between [pixel][channel] and [channel][pixel], in runs of pixels.
template <class T, class Transpose>
Step plan_transpose(const Shape& shape, Layout to, int64_t threads, Transpose transpose) {
  constexpr int64_t kRun = 128;
  const Image image = Image::of(shape);
  const int64_t pixels = image.height * image.width;
  const int64_t channels = image.channels;
  const int64_t runs = ceil_div(pixels, kRun);
  const auto work = [=](const Task& task, Range range) {
    for (int64_t run = range.begin; run < range.end; ++run) {
      const int64_t first = run % runs * kRun;
      const int64_t count = std::min(kRun, pixels - first);
      const T* in = task.in<T>() + run / runs * image.plane();
      T* out = task.out<T>() + run / runs * image.plane();
      if (to == Layout::Plain) {
        transpose(in + first * channels, count, channels, channels, out + first, pixels);
      } else {
        transpose(in + first, channels, count, pixels, out + first * channels, channels);
      }
    }
  };
  const Split split = Split::among(threads, image.batch * runs, std::min(kRun, pixels) * channels);
  return {{shape}, ranged_job("transpose", split, work)};
}

/// Puts in the one extent that may be given as -1.
Shape resolve_reshape(const Shape& input, Shape sizes) {
  const Shape asked = sizes;
  const int64_t count = element_count(input);
  if (const auto free = std::ranges::find(sizes, -1); free != sizes.end()) {
    *free = 1;
    *free = count / std::max<int64_t>(element_count(sizes), 1);
  }
  if (element_count(sizes) != count) {
    fail("cannot view {} as [{}]; the model may work at its traced size only", to_string(input),
         join(asked, ","));
  }
  return sizes;
}

}  // namespace

Planner relayout(DType dtype, Layout from, Layout to, const Kernels& kernels) {
  return [=, &kernels](std::span<const Planned> in, int64_t threads) {
    const Shape& shape = in[0].shape;
    if (from == to || shape[1] == 1 || shape[2] * shape[3] == 1) {
      return plan_copy(shape, dtype, threads);
    }
    if (dtype == DType::F32) return plan_transpose<float>(shape, to, threads, kernels.transpose);
    return with_element_type(dtype, [&]<class T>(T) {
      return plan_transpose<T>(shape, to, threads, reference::transpose<T>);
    });
  };
}

Planner bind_flatten(Binder& op) {
  const DType dtype = op.read_plain(0).dtype;
  require_same_elements(op);
  const auto first = op.attributes().get<int64_t>("first");
  const auto last = op.attributes().get<int64_t>("last");
  if (first == 0) op.mix_samples();
  return [=](std::span<const Planned> in, int64_t threads) {
    return plan_copy(flatten_shape(in[0].shape, first, last), dtype, threads);
  };
}

Planner bind_reshape(Binder& op) {
  const DType dtype = op.read_plain(0).dtype;
  require_same_elements(op);
  for (size_t i = 1; i < op.operand_count(); ++i) read_size(op, i);
  op.mix_samples();
  return [=](std::span<const Planned> in, int64_t threads) {
    Shape sizes;
    for (const Planned& size : in.subspan(1)) sizes.push_back(size.size);
    return plan_copy(resolve_reshape(in[0].shape, sizes), dtype, threads);
  };
}

Planner bind_cat(Binder& op) {
  const size_t count = std::max<size_t>(op.operand_count(), 1);
  const bool quantized = op.on_quantized(count);
  std::vector<Rescale> rescales;
  for (size_t i = 0; i < count; ++i) {
    const Type& part = op.read(i);
    if (quantized) rescales.push_back(rescale(part.quant(), op.result().quant(), Activation::None));
  }
  const auto axis = op.attributes().get<int64_t>("axis");
  if (axis == 0) op.mix_samples();

  return [=, &kernels = op.kernels()](std::span<const Planned> in, int64_t threads) -> Step {
    std::vector<Shape> parts;
    for (const Planned& part : in) parts.push_back(part.shape);
    const Shape shape = cat_shape(parts, axis);
    // In memory, the result is rows in which the parts stand side by side.
    const Shape order = memory_order(shape);
    const int64_t rows =
        element_count(std::span(order).first(memory_axis(axis, std::ssize(shape))));
    const int64_t stride = element_count(shape) / rows;
    std::vector<int64_t> widths;
    widths.reserve(parts.size());
    for (const Shape& part : parts) widths.push_back(element_count(part) / rows);

    const auto work = [=, &kernels](const Task& task, Range range) {
      const int64_t run = ceil_div(16 << 10, stride);  // Rows that the parts fill while in cache.
      for (int64_t first = range.begin; first < range.end; first += run) {
        const int64_t height = std::min(run, range.end - first);
        int64_t at = first * stride;
        for (size_t i = 0; i < widths.size(); at += widths[i++]) {
          if (quantized) {
            kernels.rescale(task.in<uint8_t>(i) + first * widths[i], height, widths[i], rescales[i],
                            task.out<uint8_t>() + at, stride);
            continue;
          }
          for (int64_t row = 0; row < height; ++row) {
            std::copy_n(task.in<float>(i) + (first + row) * widths[i], widths[i],
                        task.out<float>() + at + row * stride);
          }
        }
      }
    };
    return {{shape},
            ranged_job(quantized ? "cat" : "cat_float", Split::among(threads, rows, stride), work)};
  };
}

}  // namespace qatc::runtime
