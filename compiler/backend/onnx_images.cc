#include "compiler/backend/onnx_images.h"

#include <llvm/ADT/STLExtras.h>

#include <cmath>

#include "compiler/backend/onnx_spelling.h"

namespace qatc::backend {
namespace {

using ir::Op;

Ints ints(Pair pair) { return {pair[0], pair[1]}; }
Ints pads(Pair padding) { return {padding[0], padding[1], padding[0], padding[1]}; }

class ImageForm : public OnnxSpelling {
 public:
  using OnnxSpelling::OnnxSpelling;

  std::optional<Value> write() const {
    switch (node_.op()) {
      case Op::Conv2d: {
        const auto conv = node_.as<attrs::Conv>();
        return op("Conv", in_,
                  {{"strides", ints(conv.stride)},
                   {"pads", pads(conv.padding)},
                   {"dilations", ints(conv.dilation)},
                   {"group", conv.groups}});
      }
      case Op::MaxPool2d:
      case Op::AvgPool2d:
        return pool();
      case Op::AdaptiveAvgPool2d:
        return is_global() ? op("GlobalAveragePool", in_) : adaptive_average();
      case Op::AdaptiveMaxPool2d:
        return is_global() ? std::optional(op("GlobalMaxPool", in_)) : std::nullopt;
      case Op::UpsampleNearest2d:
        return repeats_evenly() ? resize() : nearest_by_gathering();
      case Op::UpsampleBilinear2d:
      case Op::UpsampleFiltered2d:
        return shifts_without_resizing() ? std::nullopt : std::optional(resize());
      case Op::GridSample:
        return grid_sample();
      default:
        return std::nullopt;
    }
  }

 private:
  bool is_global() const { return node_.get(&attrs::AdaptivePool::size) == Pair{1, 1}; }

  Value pooled(const Value& x, Pair padding, bool ceil_mode, bool counts_padding) const {
    const auto pool = node_.as<attrs::Pool>();
    Attributes window = {{"kernel_shape", ints(pool.kernel)},
                         {"strides", ints(pool.stride)},
                         {"pads", pads(padding)},
                         {"ceil_mode", int64_t{ceil_mode}}};
    if (node_.is(Op::MaxPool2d))
      window.set("dilations", ints(node_.get(&attrs::MaxPool::dilation)));
    if (node_.is(Op::AvgPool2d)) window.set("count_include_pad", int64_t{counts_padding});
    return op(node_.is(Op::MaxPool2d) ? "MaxPool" : "AveragePool", {x}, window);
  }

  /// How far the last window of ceil mode reaches beyond the padding.
  Value overhang(const Window& window, int at) const {
    const auto size = [&](int64_t value) { return out_.integers({value}); };
    const int64_t stride = window.stride[at];
    const int64_t padding = window.padding[at];
    const Value travel = op("Add", {extent(2 + at), size(2 * padding - window.reach(at))});
    // No window starts in the padding behind the input.
    const Value latest = op("Min", {op("Add", {travel, size(stride - 1)}),
                                    op("Add", {extent(2 + at), size(padding - 1)})});
    const Value start = op("Sub", {latest, op("Mod", {latest, size(stride)})});
    return op("Max", {op("Sub", {start, travel}), size(0)});
  }

  /// In ceil mode, runtimes disagree on a window that would start behind the input, and on what
  /// divides one that overhangs the padding. Where either can happen, this pads by itself.
  Value pool() const {
    const auto pool = node_.as<attrs::Pool>();
    const Window window = pool.window(node_.get(&attrs::MaxPool::dilation));
    const bool counts_padding = node_.get(&attrs::AvgPool::count_padding) && pool.padding != Pair{};
    const auto may_start_behind = [&](int at) {
      return pool.stride[at] + pool.padding[at] > window.reach(at);
    };
    if (!pool.ceil_mode || !(counts_padding || may_start_behind(0) || may_start_behind(1)))
      return pooled(in_[0], pool.padding, pool.ceil_mode, counts_padding);

    const Value amounts =
        joined({out_.integers(Ints(6)), overhang(window, 0), overhang(window, 1)});
    const auto padded = [&](const Value& x, double fill) {
      return op("Pad", {x, amounts, out_.real(fill)});
    };
    if (node_.is(Op::MaxPool2d))
      return pooled(padded(in_[0], std::numeric_limits<float>::lowest()), pool.padding, false,
                    false);
    const Pair counted = counts_padding ? pool.padding : Pair{};
    const Value plane = op("Add", {extents(2, 4), out_.integers({2 * counted[0], 2 * counted[1]})});
    const Value ones = op("Expand", {out_.real(1), joined({out_.integers({1, 1}), plane})});
    return op("Div",
              {pooled(padded(in_[0], 0), pool.padding, false, true),
               pooled(padded(ones, 0), counts_padding ? Pair{} : pool.padding, false, true)});
  }

  /// ONNX has none, but along each axis it is a product with a matrix that follows from the sizes.
  Value adaptive_average() const {
    Value x = in_[0];
    for (const int64_t at : {2, 3}) {
      const int64_t size = node_.get(&attrs::AdaptivePool::size)[at - 2];
      if (size == 0) continue;
      // Position j is in window i if j * size < (i + 1) * extent, and (j + 1) * size > i * extent.
      const Value to = out_.integers({size});
      const Value gap = op("Sub", {op("Mul", {count_to(extent(at)), to}),
                                   op("Mul", {column(count_to(to)), extent(at)})});
      const Value inside =
          out_.cast(op("And", {op("Less", {gap, extent(at)}), op("Greater", {gap, number(-size)})}),
                    DType::F32);
      const Value shares = op("Div", {inside, op("ReduceSum", {inside, axes(1, 2)})});
      x = at == 2 ? op("MatMul", {shares, x}) : op("MatMul", {x, op("Transpose", {shares})});
    }
    return x;
  }

  double factor(int64_t at) const {
    return node_.get(at == 2 ? &attrs::Resize::scale_h : &attrs::Resize::scale_w);
  }

  /// Whether a nearest resize is known to give each pixel a whole number of times.
  bool repeats_evenly() const {
    return llvm::all_of(std::array{2, 3}, [&](int64_t at) {
      if (in_.size() == 1) return factor(at) == std::floor(factor(at));
      const int64_t from = node_.input().type().shape[at];
      return from > 0 && node_.type().shape[at] > 0 && node_.type().shape[at] % from == 0;
    });
  }

  /// ONNX divides by the factor where PyTorch multiplies by its inverse, and at a tie the two pick
  /// different pixels. These are the steps of Resampling.
  Value nearest_by_gathering() const {
    const auto resize = node_.as<attrs::Resize>();
    const auto real = [&](const Value& x) { return out_.cast(x, DType::F32); };
    Value x = in_[0];
    for (const int64_t at : {2, 3}) {
      const Value from = extent(at);
      const Value to =
          in_.size() > 1
              ? in_[at - 1]
              : out_.cast(op("Mul", {out_.cast(from, DType::F64),
                                     out_.constant(Tensor::of<double>({}, {factor(at)}))}),
                          DType::I64);
      const Value ratio = op("Div", {real(from), real(to)});
      Value step = in_.size() > 1 ? ratio : out_.real(1 / factor(at));
      if (in_.size() == 1 && !resize.exact && !resize.by_factor) {
        const Value is_plain =
            op("Or", {op("Equal", {to, from}), op("Equal", {to, op("Add", {from, from})})});
        step = op("Where", {is_plain, ratio, step});
      }
      const Value places = op("Mul", {plus(real(count_to(to)), resize.exact ? 0.5 : 0), step});
      x = op("Gather",
             {x, op("Min", {out_.cast(places, DType::I64), op("Sub", {from, number(1)})})},
             {{"axis", at}});
    }
    return x;
  }

  /// By a factor near 1, a bicubic resize moves the pixels even if their number stays. ONNX Runtime
  /// takes that for a copy.
  bool shifts_without_resizing() const {
    const auto resize = node_.as<attrs::Resize>();
    const Shape& shape = node_.type().shape;
    return resize.cubic && !resize.antialias && !resize.align_corners && in_.size() == 1 &&
           (factor(2) != 1 || factor(3) != 1) && shape[2] != kDynamic &&
           shape == node_.input().type().shape;
  }

  /// The float32 factor by which ONNX gets PyTorch's extent, and leaves an axis alone if that does.
  float onnx_factor(int64_t at) const {
    const int64_t from = node_.input().type().shape[at];
    const int64_t to = node_.type().shape[at];
    const auto resize = node_.as<attrs::Resize>();
    auto scale = static_cast<float>(factor(at));
    if (from == kDynamic) return scale;
    if (from == to && (!resize.cubic || resize.antialias)) return 1;
    const auto extent_by = [&] { return static_cast<int64_t>(static_cast<float>(from) * scale); };
    while (extent_by() != to) scale = std::nextafter(scale, extent_by() < to ? INFINITY : 0.0F);
    return scale;
  }

  Value resize() const {
    const auto resize = node_.as<attrs::Resize>();
    const bool is_nearest = node_.is(Op::UpsampleNearest2d);
    const bool floors = is_nearest && !resize.exact;
    Attributes how = {
        {"mode", is_nearest ? "nearest" : (resize.cubic ? "cubic" : "linear")},
        {"coordinate_transformation_mode",
         floors ? "asymmetric" : (resize.align_corners ? "align_corners" : "half_pixel")},
        {"nearest_mode", floors ? "floor" : "round_prefer_ceil"}};
    if (resize.antialias) {
      how.set("antialias", int64_t{1});
      how.set("exclude_outside", int64_t{1});
      how.set("cubic_coeff_a", -0.5);
    }
    if (in_.size() > 1)
      return op("Resize", {in_[0], "", "", joined({extents(0, 2), in_[1], in_[2]})}, how);
    Value scales = out_.constant(Tensor::of<float>({4}, {1, 1, onnx_factor(2), onnx_factor(3)}));
    const auto may_keep_extent = [&](int64_t at) {
      return node_.type().shape[at] == kDynamic && factor(at) > 1 && factor(at) < 2;
    };
    if ((!resize.cubic || resize.antialias) && (may_keep_extent(2) || may_keep_extent(3))) {
      const Value before = out_.cast(extents(0, 4), DType::F32);
      const Value is_kept = op("Equal", {op("Floor", {op("Mul", {before, scales})}), before});
      scales = op("Where", {is_kept, out_.real(1), scales});
    }
    return op("Resize", {in_[0], "", scales}, how);
  }

  Value grid_sample() const {
    const auto [nearest, padding, align_corners] = node_.as<attrs::GridSample>();
    return op("GridSample", in_,
              {{"mode", nearest ? "nearest" : "bilinear"},
               {"padding_mode", spelled(padding)},
               {"align_corners", int64_t{align_corners}}});
  }
};

}  // namespace

std::optional<OnnxWriter::Value> onnx_image_form(const ir::Node& node,
                                                 const OnnxWriter::Values& operands,
                                                 OnnxWriter& out) {
  return ImageForm(node, operands, out).write();
}

}  // namespace qatc::backend
