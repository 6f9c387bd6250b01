// grid_sample: an image, read at the places that a second tensor names.
#include "runtime/operators/operators.h"

namespace qatc::runtime {
namespace {

/// From -1 to 1 across an axis, to a position among its pixels.
float position_of(float coordinate, int64_t extent, const attrs::GridSample& how) {
  const auto last = static_cast<float>(extent - 1);
  const float low = how.align_corners ? 0 : -0.5F;  // Where -1 is.
  const float span = how.align_corners ? last : last + 1;
  float position = (coordinate + 1) * (span / 2) + low;
  if (how.padding == ops::GridPadding::Reflection) {
    const float folded = span > 0 ? std::fmod(std::abs(position - low), 2 * span) : 0;
    position = std::min(folded, 2 * span - folded) + low;
  }
  if (how.padding != ops::GridPadding::Zeros) position = std::clamp(position, 0.0F, last);
  return how.nearest ? std::nearbyint(position) : position;
}

void sample(const Kernels& kernels, const float* image, const Image& in, float y, float x,
            float* out) {
  std::fill_n(out, in.channels, std::isnan(y + x) ? y + x : 0.0F);
  for (const float row : {std::floor(y), std::floor(y) + 1}) {
    for (const float column : {std::floor(x), std::floor(x) + 1}) {
      const float weight = (1 - std::abs(y - row)) * (1 - std::abs(x - column));
      const bool is_inside = row >= 0 && row < static_cast<double>(in.height) && column >= 0 &&
                             column < static_cast<double>(in.width);
      if (!is_inside || weight == 0) continue;
      const float* pixel =
          image + static_cast<int64_t>(row) * in.row() + static_cast<int64_t>(column) * in.channels;
      kernels.add_scaled(pixel, weight, in.channels, out);
    }
  }
}

}  // namespace

Planner bind_grid_sample(Binder& op) {
  require_types(op, {DType::F32, DType::F32}, DType::F32);
  op.read_plain(1);
  op.read_channels_last(0);
  return [how = op.as<attrs::GridSample>(), &kernels = op.kernels()](
             std::span<const Planned> planned, int64_t threads) -> StagePlan {
    const Shape shape = attrs::GridSample::shape(planned[1].shape, planned[0].shape);
    element_count(shape);
    const Image in = Image::of(planned[1].shape);
    const Image out = Image::of(shape);
    const auto pixels = [=, &kernels](const Task& task, Range range) {
      for (int64_t pixel = range.begin; pixel < range.end; ++pixel) {
        const float* place = task.in<float>(0) + 2 * pixel;
        sample(kernels, task.in<float>(1) + pixel / (out.height * out.width) * in.plane(), in,
               position_of(place[1], in.height, how), position_of(place[0], in.width, how),
               task.out<float>() + pixel * out.channels);
      }
    };
    return {
        {shape},
        ranged_job("grid_sample", Split::among(threads, out.pixels(), 16 * out.channels), pixels)};
  };
}

}  // namespace qatc::runtime
