#include <cstring>
#include <utility>

#include "runtime/base/geometry.h"
#include "runtime/kernels/reference.h"
#include "runtime/operators/operators.h"

namespace qatc::runtime {
namespace {

struct Resize {
  Shape shape;
  Image in, out;
  Resampling vertical, horizontal;

  /// For the plain layout, in which each channel is an image of its own.
  Resize by_plane() const {
    const auto planes = [](const Image& image) {
      return Image{image.batch * image.channels, image.height, image.width, 1};
    };
    return {shape, planes(in), planes(out), vertical, horizontal};
  }
};

/// The result's size comes from two size operands, or else from the scale attributes.
void read_resize(Binder& op, Layout layout = Layout::ChannelsLast) {
  layout == Layout::Plain ? op.read_plain(0) : op.read_channels_last(0);
  for (size_t i = 1; i < op.operand_count(); ++i) read_size(op, i);
}

Resize resize_of(std::span<const Planned> in, const attrs::Resize& attributes) {
  const Shape& input = in[0].shape;
  require_image(input);
  const bool sized = in.size() == 3;
  const Shape shape =
      sized ? Shape{input[0], input[1], in[1].size, in[2].size} : attributes.shape(input);
  if (element_count(shape) == 0) fail("it would give the empty shape {}", to_string(shape));
  if (std::max(shape[2], shape[3]) > 1 << 20)
    fail("it would give {}; a side may be 2^20", to_string(shape));
  const auto axis = [&](int index, double scale) {
    return Resampling{input[index], shape[index], sized ? 0 : scale, attributes.align_corners,
                      attributes.by_factor};
  };
  return {shape, Image::of(input), Image::of(shape), axis(2, attributes.scale_h),
          axis(3, attributes.scale_w)};
}

/// Plans a bilinear resize. Each input row is blended horizontally once, into one of two buffers,
/// and `finish(top, bottom, count, blend, task, row)` blends those. A row of bytes is free
/// for it after the buffers.
template <class T, class BlendColumns, class Finish>
StagePlan plan_bilinear(const char* kernel, const Resize& resize, int64_t threads,
                        int32_t zero_point, BlendColumns blend_columns, const Finish& finish) {
  std::vector<Blend> columns(resize.out.width);
  for (int64_t x = 0; x < resize.out.width; ++x) columns[x] = resize.horizontal.linear(x);
  const auto rows = [=](const Task& task, Range range) {
    const Image& in = resize.in;
    const Image& out = resize.out;
    std::array<int64_t, 2> held = {-1, -1};
    const auto blended = [&](int64_t in_row) {
      float* buffer = as<float>(task.scratch) + in_row % 2 * out.row();
      if (std::exchange(held[in_row % 2], in_row) != in_row) {
        blend_columns(task.in<T>() + in_row * in.row(), columns.data(), out.width, in.channels,
                      zero_point, buffer);
      }
      return buffer;
    };
    for (int64_t row = range.begin; row < range.end; ++row) {
      const Blend blend = resize.vertical.linear(row % out.height);
      const int64_t top = row / out.height * in.height;
      const float* upper = blended(top + blend.first);
      finish(upper, blended(top + blend.second), out.row(), blend, task, row);
    }
  };
  const Image& out = resize.out;
  const Split split = Split::among(threads, out.batch * out.height, 4 * out.row());
  return {{resize.shape},
          ranged_job(kernel, split, rows, (2 * int64_t{sizeof(float)} + 1) * out.row())};
}

/// One source position of a filtered sample.
struct Tap {
  int64_t index;
  float weight;
};

/// Keys' cubic kernel.
float cubic(float distance, float a) {
  const float x = std::abs(distance);
  if (x < 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * a : 0;
}

std::vector<Tap> bicubic_taps(const Resampling& axis, int64_t index) {
  const auto at = static_cast<float>(index);
  const float place = axis.align_corners ? at * axis.step() : (at + 0.5F) * axis.step() - 0.5F;
  const int64_t before = std::min(static_cast<int64_t>(std::floor(place)), axis.from - 1);
  const float past = std::min(place - static_cast<float>(before), 1.0F);
  std::vector<Tap> taps;
  for (const int k : {-1, 0, 1, 2}) {
    taps.push_back({std::clamp<int64_t>(before + k, 0, axis.from - 1),
                    cubic(past - static_cast<float>(k), -0.75F)});
  }
  return taps;
}

/// The filter widens by the factor that the image shrinks by, and its weights add up to 1.
std::vector<Tap> antialiased_taps(const Resampling& axis, int64_t index, bool is_cubic) {
  if (axis.to == axis.from) return {{index, 1}};
  const float width = std::max(axis.step(), 1.0F);
  const float reach = is_cubic ? 2 * width : width;
  const float centre = axis.step() * (static_cast<float>(index) + 0.5F);
  const auto edge = [&](float place) {
    return std::clamp<int64_t>(std::lround(place), 0, axis.from);
  };
  std::vector<Tap> taps;
  float total = 0;
  for (int64_t i = edge(centre - reach); i < edge(centre + reach); ++i) {
    const float distance = (static_cast<float>(i) - centre + 0.5F) / width;
    taps.push_back({i, is_cubic ? cubic(distance, -0.5F) : std::max(1 - std::abs(distance), 0.0F)});
    total += taps.back().weight;
  }
  for (Tap& tap : taps) tap.weight /= total == 0 ? 1 : total;
  return taps;
}

/// The weighted sum of the runs of `count` floats that the taps name.
void filter(const Kernels& kernels, std::span<const Tap> taps, const float* in, int64_t count,
            float* out) {
  std::fill_n(out, count, 0.0F);
  for (const auto [index, weight] : taps) {
    kernels.add_scaled(in + index * count, weight, count, out);
  }
}

/// A segmentation model ends by enlarging its scores. Their layout is changed while they are small.
Planner bind_float_bilinear(Binder& op) {
  const bool by_plane = op.is_output() && !op.feeds_images();
  read_resize(op, by_plane ? Layout::Plain : Layout::ChannelsLast);
  return [=, attributes = op.as<attrs::Resize>()](std::span<const Planned> in, int64_t threads) {
    const Resize resize = resize_of(in, attributes);
    const auto finish = [](const float* top, const float* bottom, int64_t count, Blend blend,
                           const Task& task, int64_t row) {
      std::transform(top, top + count, bottom, task.out<float>() + row * count, blend);
    };
    return plan_bilinear<float>("bilinear_float", by_plane ? resize.by_plane() : resize, threads, 0,
                                reference::blend_columns<float>, finish);
  };
}

}  // namespace

Planner bind_upsample_filtered(Binder& op) {
  read_resize(op);
  require_types(op, {DType::F32}, DType::F32);
  return [attributes = op.as<attrs::Resize>(), &kernels = op.kernels()](
             std::span<const Planned> planned, int64_t threads) -> StagePlan {
    const Resize resize = resize_of(planned, attributes);
    const auto taps_along = [&](const Resampling& axis) {
      std::vector<std::vector<Tap>> taps(axis.to);
      for (int64_t i = 0; i < axis.to; ++i) {
        taps[i] = attributes.antialias ? antialiased_taps(axis, i, attributes.cubic)
                                       : bicubic_taps(axis, i);
      }
      return taps;
    };
    const auto rows = [in = resize.in, out = resize.out, vertical = taps_along(resize.vertical),
                       horizontal = taps_along(resize.horizontal),
                       &kernels](const Task& task, Range range) {
      auto* blended = as<float>(task.scratch);
      for (int64_t row = range.begin; row < range.end; ++row) {
        filter(kernels, vertical[row % out.height],
               task.in<float>() + row / out.height * in.plane(), in.row(), blended);
        for (int64_t x = 0; x < out.width; ++x) {
          filter(kernels, horizontal[x], blended, out.channels,
                 task.out<float>() + row * out.row() + x * out.channels);
        }
      }
    };
    const Split split =
        Split::among(threads, resize.out.batch * resize.out.height, 16 * resize.out.row());
    return {{resize.shape}, ranged_job("filter_float", split, rows, 4 * resize.in.row())};
  };
}

Planner bind_upsample_nearest(Binder& op) {
  read_resize(op);
  require_same_elements(op);
  const int64_t element = size_of(op.result().dtype);
  return [element, attributes = op.as<attrs::Resize>()](std::span<const Planned> planned,
                                                        int64_t threads) -> StagePlan {
    const Resize resize = resize_of(planned, attributes);
    const int64_t pixel = resize.in.channels * element;
    std::vector<int64_t> columns(resize.out.width);
    const auto nearest = attributes.exact ? &Resampling::nearest_exact : &Resampling::nearest;
    for (int64_t x = 0; x < resize.out.width; ++x) columns[x] = (resize.horizontal.*nearest)(x);
    const auto rows = [=](const Task& task, Range range) {
      const Image& out = resize.out;
      std::byte* to = task.output + range.begin * out.width * pixel;
      for (int64_t row = range.begin; row < range.end; ++row) {
        const int64_t y =
            row / out.height * resize.in.height + (resize.vertical.*nearest)(row % out.height);
        for (const int64_t x : columns) {
          std::memcpy(to, task.inputs[0] + (y * resize.in.width + x) * pixel, pixel);
          to += pixel;
        }
      }
    };
    const Image& out = resize.out;
    const Split split = Split::among(threads, out.batch * out.height, out.width * pixel);
    return {{resize.shape}, ranged_job("nearest", split, rows)};
  };
}

Planner bind_upsample_bilinear(Binder& op) {
  if (!op.on_quantized(1)) return bind_float_bilinear(op);
  read_resize(op);
  const auto attributes = op.as<attrs::Resize>();
  const Rescale scale = rescale(op.type(0).quant(), op.result().quant(), Activation::None);
  const std::vector<PostOp> to_whole = op.read_post_ops();
  return [=, stride = op.output_stride(), &kernels = op.kernels()](std::span<const Planned> in,
                                                                   int64_t threads) {
    const Resize resize = resize_of(in, attributes);
    const auto finish = [=, out = resize.out, &kernels](const float* top, const float* bottom,
                                                        int64_t count, Blend blend,
                                                        const Task& task, int64_t row) {
      uint8_t* dense = stride ? as<uint8_t>(task.scratch) + 2 * sizeof(float) * count
                              : task.out<uint8_t>() + row * count;
      kernels.blend_rows(top, bottom, count, blend, scale.multiplier, scale.stage, dense);
      if (stride)
        map_bytes(kernels, to_whole[0], dense, out.width, out.channels,
                  task.out<uint8_t>() + row * out.width * stride, stride);
    };
    return plan_bilinear<uint8_t>("bilinear", resize, threads, scale.zero_point,
                                  kernels.blend_columns, finish);
  };
}

}  // namespace qatc::runtime
