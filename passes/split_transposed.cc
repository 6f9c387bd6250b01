#include "passes/split_transposed.h"

#include "compiler/rewrite/rewriter.h"
#include "runtime/base/geometry.h"

namespace qatc::passes {
namespace {

using ir::Node;
using ir::NodeSpec;
using ir::Op;

/// One axis. Tap `t` of input `i` lands at `i * stride + t * dilation`, before the padding is cut.
struct Phases {
  Phases(const Window& window, int axis, int64_t extra)
      : stride(window.stride[axis]),
        dilation(window.dilation[axis]),
        taps(ceil_div(window.reach(axis), stride)) {
    const int64_t surplus = taps * stride - window.reach(axis) - extra + window.padding[axis];
    const int64_t spared = std::min(
        size_arithmetic(SizeFunction::FloorDiv, std::min(window.padding[axis], surplus), stride),
        taps - 1);
    padding = taps - 1 - spared;
    cut_front = window.padding[axis] - spared * stride;
    cut_back = surplus - spared * stride;
  }

  int64_t phase_of(int64_t tap) const { return tap * dilation % stride; }
  int64_t place_of(int64_t tap) const { return taps - 1 - tap * dilation / stride; }

  int64_t stride, dilation;
  int64_t taps, padding;  // Of the plain convolution.
  int64_t cut_front, cut_back;
};

class Splitter {
 public:
  Splitter(const Node& conv, rewrite::Rewriter& rewriter)
      : conv_(conv),
        rewriter_(rewriter),
        kernel_(conv.operand(1)->type().shape),
        groups_(conv.get(&attrs::Conv::groups)),
        y_(phases(0)),
        x_(phases(1)) {}

  Node* run() const {
    NodeSpec spec = conv_.spec();
    spec.attributes.set(attrs::Conv{.padding = {y_.padding, x_.padding}, .groups = groups_});
    spec.operands = {&conv_.input(), weight(), conv_.operand(2) ? bias() : nullptr};
    Node* phased = rewriter_.create(std::move(spec));

    const auto extent = [&](int64_t axis) {
      const int64_t known = phased->type().shape[axis];
      return known == kDynamic ? create({Op::SizeOf, {phased}, attrs::Axis{axis}}) : size(known);
    };
    Node* image = create({Op::Reshape,
                          {phased, extent(0), size(groups_), size(y_.stride), size(x_.stride),
                           size(kernel_[0] / groups_), extent(2), extent(3)}});
    image = create({Op::Permute, {image}, attrs::Permute{{0, 1, 4, 5, 2, 6, 3}}});
    for (const int64_t first : {5, 3, 1})
      image = create({Op::Flatten, {image}, attrs::Flatten{first, first + 1}});
    return cut(cut(image, 2, y_), 3, x_);
  }

 private:
  Phases phases(int axis) const {
    return {conv_.as<attrs::Conv>().window(kernel_), axis,
            conv_.get(&attrs::Conv::output_padding)[axis]};
  }

  Node* create(NodeSpec spec) const {
    spec.source = conv_.source();
    return rewriter_.create(std::move(spec));
  }

  Node* size(int64_t value) const { return rewriter_.create(NodeSpec::size(value)); }
  int64_t phase_count() const { return y_.stride * x_.stride; }

  /// The channels are in the order group, phase, channel within the group.
  int64_t channel_of(int64_t output, int64_t phase) const {
    const int64_t each = kernel_[0] / groups_;
    return (output / each * phase_count() + phase) * each + output % each;
  }

  Node* constant_like(const Node& original, const Tensor& value) const {
    std::optional<Quantization> q = original.type().quantization;
    if (q && q->scales.size() > 1) {
      q->scales.resize(value.shape()[0]);
      for (int64_t i = 0; i < value.shape()[0]; ++i) {
        q->scales[channel_of(i / phase_count(), i % phase_count())] =
            original.type().quant().scale(i / phase_count());
      }
    }
    return rewriter_.create(NodeSpec::constant(value, q));
  }

  static void copy_element(const Tensor& from, int64_t at, const Tensor& to, int64_t place) {
    const int64_t bytes = size_of(from.dtype());
    std::copy_n(from.data() + at * bytes, bytes, to.data() + place * bytes);
  }

  Node* weight() const {
    const Tensor& from = conv_.operand(1)->value();
    const Tensor to(from.dtype(), {kernel_[0] * phase_count(), kernel_[1], y_.taps, x_.taps});
    for (int64_t i = 0; i < from.size(); ++i) {
      const int64_t column = i % kernel_[3];
      const int64_t row = i / kernel_[3] % kernel_[2];
      const int64_t filter = i / (kernel_[3] * kernel_[2]);
      const int64_t channel =
          channel_of(filter / kernel_[1], y_.phase_of(row) * x_.stride + x_.phase_of(column));
      const int64_t plane = channel * kernel_[1] + filter % kernel_[1];
      copy_element(from, i, to,
                   (plane * y_.taps + y_.place_of(row)) * x_.taps + x_.place_of(column));
    }
    return constant_like(*conv_.operand(1), to);
  }

  Node* bias() const {
    const Tensor& from = conv_.operand(2)->value();
    const Tensor to(from.dtype(), {kernel_[0] * phase_count()});
    for (int64_t i = 0; i < to.size(); ++i)
      copy_element(from, i / phase_count(), to, channel_of(i / phase_count(), i % phase_count()));
    return constant_like(*conv_.operand(2), to);
  }

  Node* cut(Node* image, int64_t axis, const Phases& along) const {
    if (along.cut_front == 0 && along.cut_back == 0) return image;
    return create(
        {Op::Slice,
         {image, size(along.cut_front), size(along.cut_back ? -along.cut_back : INT64_MAX)},
         attrs::Slice{axis}});
  }

  const Node& conv_;
  rewrite::Rewriter& rewriter_;
  Shape kernel_;
  int64_t groups_;
  Phases y_, x_;
};

void split(Node& conv, rewrite::Rewriter& rewriter) {
  if (conv.is(Op::Conv2d) && conv.get(&attrs::Conv::transposed))
    rewriter.replace(*Splitter(conv, rewriter).run());
}

}  // namespace

void split_transposed(ir::Graph& graph) { rewrite::apply_once(graph, {split}); }

}  // namespace qatc::passes
