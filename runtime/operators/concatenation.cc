#include "runtime/base/geometry.h"
#include "runtime/operators/operators.h"

namespace qatc::runtime {

Planner bind_cat(Binder& op) {
  const size_t count = std::max<size_t>(op.operand_count(), 1);
  const bool quantized = op.is_quantized() && op.on_quantized(count);
  const Layout layout = op.read_alike(count);
  std::vector<std::optional<PostOp>> rescales(count);  // None for a part that is in place already.
  for (size_t i = 0; i < count; ++i) {
    if (!quantized) {
      require_same_elements(op, i);
    } else if (!op.is_in_place(i)) {
      rescales[i] = fastest_form(rescale(op.type(i).quant(), op.result().quant(), Activation::None),
                                 op.kernels());
    }
  }
  const int64_t axis = op.as<attrs::Axis>().within(op.result().rank());
  const int64_t element = size_of(op.result().dtype);
  if (axis == 0 || op.result().shape[0] != kDynamic) op.mix_samples();

  return [=, &kernels = op.kernels()](std::span<const Planned> in, int64_t threads) -> StagePlan {
    const std::vector<Shape> parts = shapes_of(in);
    const Shape shape = cat_shape(parts, axis);
    if (quantized && std::ranges::none_of(rescales, &std::optional<PostOp>::has_value))
      return {{shape}};
    // In memory, the result is rows of bytes in which the parts stand side by side.
    const int64_t bytes = element_count(shape) * element;
    const int64_t rows = Around::axes(shape, layout, axis, axis).outer;
    const int64_t stride = bytes / rows;
    std::vector<int64_t> widths;
    for (const Shape& part : parts) widths.push_back(element_count(part) * element / rows);

    const auto work = [=, &kernels](const Task& task, Range range) {
      const int64_t run = ceil_div(16 << 10, stride);  // Rows that the parts fill while in cache.
      for (int64_t first = range.begin; first < range.end; first += run) {
        const int64_t height = std::min(run, range.end - first);
        uint8_t* to = task.out<uint8_t>() + first * stride;
        for (size_t i = 0; i < widths.size(); to += widths[i++]) {
          if (widths[i] == 0) continue;
          const uint8_t* from = task.in<uint8_t>(i) + first * widths[i];
          if (quantized) {
            if (const auto& map = rescales[i])
              map_bytes(kernels, *map, from, height, widths[i], to, stride);
            continue;
          }
          for (int64_t row = 0; row < height; ++row) {
            copy_bytes(to + row * stride, from + row * widths[i], widths[i]);
          }
        }
      }
    };
    return {{shape},
            ranged_job(quantized ? "cat" : "cat_float", Split::among(threads, rows, stride), work)};
  };
}

}  // namespace qatc::runtime
