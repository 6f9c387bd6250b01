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
};

/// The result's size comes from two size operands, or else from the scale attributes.
void read_resize(Binder& op) {
  op.read(0);
  for (size_t i = 1; i < op.operand_count(); ++i) read_size(op, i);
}

Resize resize_of(std::span<const Planned> in, const Attributes& attributes) {
  const Shape& input = in[0].shape;
  require_image(input);
  const bool sized = in.size() == 3;
  const Shape shape =
      sized ? Shape{input[0], input[1], in[1].size, in[2].size} : scaled_shape(input, attributes);
  if (element_count(shape) == 0) fail("it would give the empty shape {}", to_string(shape));
  const auto axis = [&](int index, std::string_view scale) {
    return Resampling{input[index], shape[index], sized ? 0 : attributes.get<double>(scale),
                      attributes.flag("align_corners")};
  };
  return {shape, Image::of(input), Image::of(shape), axis(2, "scale_h"), axis(3, "scale_w")};
}

/// Plans a bilinear resize. Each input row is blended horizontally once, into one of two buffers,
/// and `finish(top, bottom, count, blend, out)` blends those.
template <class T, class BlendColumns, class Finish>
Step plan_bilinear(const char* kernel, const Resize& resize, int64_t threads, int32_t zero_point,
                   BlendColumns blend_columns, Finish finish) {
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
      finish(upper, blended(top + blend.second), out.row(), blend, task.out<T>() + row * out.row());
    }
  };
  const Image& out = resize.out;
  const Split split = Split::among(threads, out.batch * out.height, 4 * out.row());
  return {{resize.shape}, ranged_job(kernel, split, rows, 2 * out.row() * int64_t{sizeof(float)})};
}

}  // namespace

Planner bind_upsample_nearest(Binder& op) {
  read_resize(op);
  require_same_elements(op);
  const int64_t element = size_of(op.result().dtype);
  return [element, attributes = op.attributes()](std::span<const Planned> planned,
                                                 int64_t threads) -> Step {
    const Resize resize = resize_of(planned, attributes);
    const int64_t pixel = resize.in.channels * element;
    std::vector<int64_t> columns(resize.out.width);
    for (int64_t x = 0; x < resize.out.width; ++x) columns[x] = resize.horizontal.nearest(x);
    const auto rows = [=](const Task& task, Range range) {
      const Image& out = resize.out;
      std::byte* to = task.output + range.begin * out.width * pixel;
      for (int64_t row = range.begin; row < range.end; ++row) {
        const int64_t y =
            row / out.height * resize.in.height + resize.vertical.nearest(row % out.height);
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
  read_resize(op);
  const Attributes& attributes = op.attributes();
  if (!op.on_quantized(1)) {
    return [=](std::span<const Planned> in, int64_t threads) {
      return plan_bilinear<float>(
          "bilinear_float", resize_of(in, attributes), threads, 0, reference::blend_columns<float>,
          [](const float* top, const float* bottom, int64_t count, Blend blend, float* out) {
            std::transform(top, top + count, bottom, out, blend);
          });
    };
  }
  const Rescale scale = rescale(op.type(0).quant(), op.result().quant(), Activation::None);
  return [=, &kernels = op.kernels()](std::span<const Planned> in, int64_t threads) {
    return plan_bilinear<uint8_t>(
        "bilinear", resize_of(in, attributes), threads, scale.zero_point, kernels.blend_columns,
        [=, &kernels](const float* top, const float* bottom, int64_t count, Blend blend,
                      uint8_t* out) {
          kernels.blend_rows(top, bottom, count, blend, scale.multiplier, scale.stage, out);
        });
  };
}

}  // namespace qatc::runtime
