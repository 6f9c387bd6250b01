// The operators that only put elements in other places. Each gives a View.

#include <cstring>

#include "runtime/base/geometry.h"
#include "runtime/operators/operators.h"

namespace qatc::runtime {
namespace {

using ops::PadMode;

Shape sizes_after_first(std::span<const Planned> in) {
  Shape sizes;
  for (const Planned& size : in.subspan(1)) sizes.push_back(size.size);
  return sizes;
}

void read_sizes(Binder& op, size_t count) {
  for (size_t i = 1; i <= count; ++i) read_size(op, i);
}

/// Reads an op that works along one axis, and has `sizes` more operands. Returns the axis.
int64_t read_along_axis(Binder& op, size_t sizes) {
  op.read_as_is(0);
  require_same_elements(op);
  read_sizes(op, sizes);
  const int64_t axis = op.as<attrs::Axis>().within(op.type(0).rank());
  if (axis == 0) op.mix_samples();
  return axis;
}

/// Reads an input in PyTorch's order. If its channels stay an axis, they may stay innermost.
void read_to_reshape(Binder& op, bool keeps_channels) {
  op.read_plain(0);
  require_same_elements(op);
  if (keeps_channels) op.set_result_layout(op.layout_of(0));
}

View::Fill fill_for(const Type& type, double value) {
  Tensor element = Tensor::of<double>({}, {value});
  if (type.quantization) {
    const float steps = element.cast(DType::F32).values<float>()[0] * inverse_scale(type.quant());
    element = Tensor::of<uint8_t>({}, {output_stage(type.quant()).narrow(steps)});
  }
  element = element.cast(type.dtype);
  View::Fill fill{};
  std::memcpy(fill.data(), element.data(), element.bytes());
  return fill;
}

/// The position that stands for `index`, which may lie outside `extent`.
int64_t padded_index(PadMode mode, int64_t index, int64_t extent) {
  if (index >= 0 && index < extent) return index;
  if (mode == PadMode::Constant) return View::kOutside;
  if (mode == PadMode::Replicate) return index < 0 ? 0 : extent - 1;
  const int64_t mirrored = index < 0 ? -index : 2 * (extent - 1) - index;
  const int64_t inside =
      mode == PadMode::Reflect ? mirrored : index + (index < 0 ? extent : -extent);
  if (inside < 0 || inside >= extent)
    fail("it pads an axis of {} by more than it has; use a larger input", extent);
  return inside;
}

}  // namespace

Mover bind_flatten(Binder& op) {
  const auto flatten = op.as<attrs::Flatten>();
  read_to_reshape(op, flatten.first >= 2);
  if (flatten.first == 0) op.mix_samples();
  return [=](const View& view, std::span<const Planned>) {
    return view.reshaped(flatten.shape(view.shape()));
  };
}

Mover bind_reshape(Binder& op) {
  read_to_reshape(op, op.is_extent_of_input(2, 1));
  read_sizes(op, op.operand_count() - 1);
  op.read_batch_at(1);
  return [](const View& view, std::span<const Planned> in) {
    return view.reshaped(reshaped_shape(view.shape(), sizes_after_first(in)));
  };
}

Mover bind_expand(Binder& op) {
  op.read_as_is(0);
  require_same_elements(op);
  read_sizes(op, op.operand_count() - 1);
  op.mix_samples();
  return [](const View& view, std::span<const Planned> in) {
    element_count(sizes_after_first(in));
    return view.expanded(sizes_after_first(in));
  };
}

Mover bind_permute(Binder& op) {
  const Layout from = op.read_as_is(0);
  require_same_elements(op);
  const Ints order = op.as<attrs::Permute>().order;
  const int64_t rank = std::ssize(attrs::Permute{order}.shape(op.type(0).shape));
  // The innermost axis stays that if it can.
  const bool stays = rank > 2 && order[1] == memory_order(rank, from).back();
  op.set_result_layout(stays ? Layout::ChannelsLast : Layout::Plain);
  if (rank > 0 && order[0] != 0) op.mix_samples();
  return [=](const View& view, std::span<const Planned>) { return view.permuted(order); };
}

Mover bind_slice(Binder& op) {
  const int64_t axis = read_along_axis(op, 2);
  const auto step = op.as<attrs::Slice>().step;
  return [=](const View& view, std::span<const Planned> in) {
    return view.sliced(axis, Slice::of(view.extent(axis), in[1].size, in[2].size, step));
  };
}

Mover bind_pad(Binder& op) {
  const int64_t axis = read_along_axis(op, 2);
  const auto mode = op.as<attrs::Pad>().mode;
  std::optional<View::Fill> fill;
  if (mode == PadMode::Constant) fill = fill_for(op.result(), op.as<attrs::Pad>().value);
  return [=](const View& view, std::span<const Planned> in) -> std::optional<View> {
    const int64_t extent = view.extent(axis);
    const int64_t before = in[1].size;
    const int64_t count = size_arithmetic(
        SizeFunction::Add, size_arithmetic(SizeFunction::Add, extent, before), in[2].size);
    if (count < 1 || before < -extent || before > kMaxElements)
      fail("it crops all of its input away");
    if (before == 0 && count == extent) return view;
    return view.picked(
        axis, count, [&](int64_t i) { return padded_index(mode, i - before, extent); }, fill);
  };
}

Mover bind_roll(Binder& op) {
  const int64_t axis = read_along_axis(op, 1);
  return [=](const View& view, std::span<const Planned> in) {
    const int64_t extent = view.extent(axis);
    const int64_t shift = size_arithmetic(SizeFunction::Mod, in[1].size, extent);
    return view.picked(axis, extent, [&](int64_t i) { return (i + extent - shift) % extent; });
  };
}

Mover bind_flip(Binder& op) {
  const int64_t axis = read_along_axis(op, 0);
  return [=](const View& view, std::span<const Planned>) {
    const int64_t extent = view.extent(axis);
    return view.picked(axis, extent, [&](int64_t i) { return extent - 1 - i; });
  };
}

Mover bind_unfold(Binder& op) {
  read_along_axis(op, 0);
  const auto unfold = op.as<attrs::Unfold>();
  return [=, layout = op.layout_of(0)](const View& view,
                                       std::span<const Planned>) -> std::optional<View> {
    unfold.shape(view.shape());
    // Overlapping windows would pick each element of a transposed view several times. Once it is
    // stored, they are runs.
    const View::Factors walk = view.walk(layout);
    if (unfold.size > unfold.step && !walk.empty() && walk.back().stride > 1) return std::nullopt;
    return view.unfolded(unfold.axis, unfold.size, unfold.step);
  };
}

}  // namespace qatc::runtime
