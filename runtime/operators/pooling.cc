#include "runtime/base/geometry.h"
#include "runtime/operators/operators.h"

namespace qatc::runtime {
namespace {

/// Along one axis, the input positions under one output's window.
struct Reach {
  int64_t first;
  int64_t count;
  int64_t divisor;  ///< This axis' factor of what an average divides by.
};

struct Pooling {
  Image in, out;
  std::array<std::vector<Reach>, 2> reaches;
  Pair dilation{1, 1};
};

Pooling sliding(const Shape& input, const Window& window, bool count_padding) {
  const Shape output = window.slide(input);
  element_count(output);
  Pooling pooling{Image::of(input), Image::of(output), {}, window.dilation};
  for (const int axis : {0, 1}) {
    const int64_t extent = input[2 + axis];
    const int64_t step = window.dilation[axis];
    for (int64_t i = 0; i < output[2 + axis]; ++i) {
      const int64_t start = i * window.stride[axis] - window.padding[axis];
      const int64_t end = start + window.reach(axis);
      const int64_t first = start + round_up(std::max<int64_t>(-start, 0), step);
      const int64_t count = ceil_div(std::min(end, extent) - first, step);
      if (count <= 0) fail("one of its windows holds only padding; use larger images");
      const int64_t padded = std::min(end, extent + window.padding[axis]) - start;
      pooling.reaches[axis].push_back({first, count, count_padding ? padded : count});
    }
  }
  return pooling;
}

Pooling adaptive(const Shape& input, const Shape& output) {
  element_count(output);
  Pooling pooling{Image::of(input), Image::of(output)};
  for (const int axis : {0, 1}) {
    const int64_t from = input[2 + axis];
    const int64_t to = output[2 + axis];
    for (int64_t i = 0; i < to; ++i) {
      const int64_t first = i * from / to;
      const int64_t count = ceil_div((i + 1) * from, to) - first;
      pooling.reaches[axis].push_back({first, count, count});
    }
  }
  return pooling;
}

/// Plans `pool(patch, divisor, out)` for every output pixel.
template <class T, class Pool>
StagePlan plan_pooling(const char* kernel, const Pooling& pooling, int64_t threads,
                       const Pool& pool) {
  const auto rows = [=](const Task& task, Range range) {
    const auto& [in, out, reaches, dilation] = pooling;
    T* to = task.out<T>() + range.begin * out.row();
    for (int64_t row = range.begin; row < range.end; ++row) {
      const Reach& y = reaches[0][row % out.height];
      const T* from = task.in<T>() + row / out.height * in.plane() + y.first * in.row();
      for (const Reach& x : reaches[1]) {
        const Patch<T> patch{
            from + x.first * in.channels, y.count,    x.count, dilation[0] * in.row(),
            dilation[1] * in.channels,    in.channels};
        pool(patch, y.divisor * x.divisor, to);
        to += out.channels;
      }
    }
  };
  const Image& out = pooling.out;
  const Split split =
      Split::among(threads, out.batch * out.height, pooling.in.plane() / out.height);
  return {{{out.batch, out.channels, out.height, out.width}}, ranged_job(kernel, split, rows)};
}

/// Folds a function over the pixels of a patch, for all channels at once.
void fold_floats(const Kernels& kernels, Binary::Kind kind, const Patch<float>& patch, float* out) {
  std::copy_n(patch.first, patch.channels, out);
  for (int64_t y = 0; y < patch.rows; ++y) {
    const int64_t done = y == 0 ? 1 : 0;
    if (done == patch.columns) continue;
    const float* pixel = patch.first + y * patch.row_step + done * patch.column_step;
    kernels.combine({kind}, {out, 1}, {pixel, 1, patch.column_step}, patch.columns - done,
                    patch.channels, {out, 0});
  }
}

void average_floats(const Kernels& kernels, const Patch<float>& patch, int64_t divisor,
                    float* out) {
  constexpr int64_t kShortSum = 64;  // Longer ones are taken in double.
  if (patch.rows * patch.columns <= kShortSum) {
    fold_floats(kernels, Binary::Kind::Add, patch, out);
    return kernels.map({Unary::Kind::Divide, static_cast<float>(divisor)}, out, patch.channels,
                       out);
  }
  constexpr int64_t kChannelsAtOnce = 256;
  for (int64_t first = 0; first < patch.channels; first += kChannelsAtOnce) {
    const int64_t count = std::min(kChannelsAtOnce, patch.channels - first);
    alignas(kCacheLine) double sums[kChannelsAtOnce] = {};
    for (int64_t y = 0; y < patch.rows; ++y) {
      kernels.add_rows({patch.first + y * patch.row_step + first, patch.column_step}, patch.columns,
                       count, sums);
    }
    for (int64_t c = 0; c < count; ++c)
      out[first + c] = static_cast<float>(sums[c] / static_cast<double>(divisor));
  }
}

/// `pooling_of` gives the windows for an input shape.
Planner bind_average(Binder& op, const std::function<Pooling(const Shape&)>& pooling_of) {
  op.read_channels_last(0);
  if (!op.on_quantized(1)) {
    return [=, &kernels = op.kernels()](std::span<const Planned> in, int64_t threads) {
      const auto pool = [&kernels](const Patch<float>& patch, int64_t divisor, float* out) {
        average_floats(kernels, patch, divisor, out);
      };
      return plan_pooling<float>("avg_pool_float", pooling_of(in[0].shape), threads, pool);
    };
  }
  const Rescale whole = rescale(op.type(0).quant(), op.result().quant(), Activation::None);
  return [=, &kernels = op.kernels()](std::span<const Planned> in, int64_t threads) {
    const Pooling pooling = pooling_of(in[0].shape);
    const auto longest = [&](int axis) {
      return std::ranges::max(pooling.reaches[axis], {}, &Reach::count).count;
    };
    if (longest(0) * longest(1) > INT32_MAX / 255) {
      fail("it averages more than 8 million pixels; use smaller images, or keep it in float");
    }
    const auto pool = [=, &kernels](const Patch<uint8_t>& patch, int64_t divisor, uint8_t* out) {
      Rescale mean = whole;  // Equation (9).
      mean.multiplier /= static_cast<float>(divisor);
      kernels.sum_pool(patch, mean, out);
    };
    return plan_pooling<uint8_t>("avg_pool", pooling, threads, pool);
  };
}

Planner bind_maximum(Binder& op, const std::function<Pooling(const Shape&)>& pooling_of) {
  const Type& input = op.read_channels_last(0);
  require_same_elements(op);
  const bool quantized = input.is_quantized_activation();
  if (!quantized && !input.is_float()) fail("it cannot take {}", to_string(input));
  return [=, &kernels = op.kernels()](std::span<const Planned> in, int64_t threads) {
    const Pooling pooling = pooling_of(in[0].shape);
    if (quantized) {
      return plan_pooling<uint8_t>(
          "max_pool", pooling, threads,
          [&kernels](const auto& patch, int64_t, uint8_t* out) { kernels.max_pool(patch, out); });
    }
    return plan_pooling<float>("max_pool_float", pooling, threads,
                               [&kernels](const auto& patch, int64_t, float* out) {
                                 fold_floats(kernels, Binary::Kind::Max, patch, out);
                               });
  };
}

}  // namespace

Planner bind_max_pool(Binder& op) {
  const Window window = op.as<attrs::Pool>().window(op.as<attrs::MaxPool>().dilation);
  return bind_maximum(op, [window](const Shape& input) { return sliding(input, window, false); });
}

Planner bind_adaptive_max_pool(Binder& op) {
  return bind_maximum(op, [pool = op.as<attrs::AdaptivePool>()](const Shape& input) {
    return adaptive(input, pool.shape(input));
  });
}

Planner bind_avg_pool(Binder& op) {
  const Window window = op.as<attrs::Pool>().window({1, 1});
  const bool count_padding = op.as<attrs::AvgPool>().count_padding;
  return bind_average(op,
                      [=](const Shape& input) { return sliding(input, window, count_padding); });
}

Planner bind_adaptive_avg_pool(Binder& op) {
  return bind_average(op, [pool = op.as<attrs::AdaptivePool>()](const Shape& input) {
    return adaptive(input, pool.shape(input));
  });
}

}  // namespace qatc::runtime
