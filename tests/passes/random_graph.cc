#include "tests/passes/random_graph.h"

#include <cmath>

#include "tests/support/random.h"

namespace qatc::test {
namespace {

using ir::Node;
using ir::NodeSpec;
using ir::Op;

/// All extents but the batch are static, so each step can read its input's from the type.
class Generator {
 public:
  explicit Generator(uint64_t seed) : random_(seed) {}

  ir::Graph run(int steps) && {
    const Shape shape = {kDynamic, random_.pick({1, 3, 8}), random_.integer(6, 12),
                         random_.integer(6, 12)};
    values_ = {graph_.append({Op::Input, {}, {{"name", "x"}}, {DType::F32, shape}})};
    values_.push_back(conv(values_[0], 8, 1));
    while (std::ssize(values_) < steps)
      values_.push_back(step(random_.chance(0.8F) ? values_.back() : any()));

    Node* flat = graph_.append({Op::Flatten, {values_.back()}, {{"first", 1}, {"last", 3}}});
    const int64_t features = flat->type().shape[1];
    NodeSpec output{Op::Output,
                    {graph_.append({Op::Linear, {flat, weights({7, features}), weights({7})}})}};
    if (random_.chance(0.4F)) output.operands.push_back(any());
    graph_.append(std::move(output));
    graph_.erase_dead_nodes();
    return std::move(graph_);
  }

 private:
  Node* any() { return values_[random_.integer(0, std::ssize(values_) - 1)]; }
  Node* constant(const Tensor& value) { return graph_.append(NodeSpec::constant(value)); }
  Ints pair(int64_t least, int64_t most) {
    return {random_.integer(least, most), random_.integer(least, most)};
  }

  /// Weights that keep the variance, or those of an earlier layer of this shape.
  Node* weights(const Shape& shape) {
    Node*& known = weights_[shape];
    const auto depth = static_cast<float>(element_count(std::span(shape).subspan(1)));
    if (!known || random_.chance(0.7F))
      known = constant(random_.normal(shape, std::sqrt(1 / depth)));
    return known;
  }

  Node* conv(Node* x, int64_t outputs, int64_t groups, int64_t stride = 1) {
    const int64_t side = random_.pick({1, 3, 3});
    const int64_t dilation = random_.pick({1, 1, 2});
    Node* weight = weights({outputs, x->type().shape[1] / groups, side, side});
    return graph_.append({Op::Conv2d,
                          {x, weight, random_.chance(0.5F) ? weights({outputs}) : nullptr},
                          {{"stride", Ints(2, stride)},
                           {"padding", Ints(2, side / 2 * dilation)},
                           {"dilation", Ints(2, dilation)},
                           {"groups", groups}}});
  }

  /// An earlier value, or else a new one, whose shape is that of `x` from `axis` on.
  Node* partner(Node* x, size_t axis) {
    Node* other = any();
    const auto tail = [&](const Node* node) { return std::span(node->type().shape).subspan(axis); };
    return std::ranges::equal(tail(other), tail(x)) ? other : conv(x, x->type().shape[1], 1);
  }

  Node* pool(Node* x) {
    const bool is_max = random_.chance(0.5F);
    NodeSpec spec{is_max ? Op::MaxPool2d : Op::AvgPool2d,
                  {x},
                  {{"kernel", pair(2, 3)},
                   {"stride", pair(1, 2)},
                   {"padding", Ints{1, 1}},
                   {"ceil_mode", random_.integer(0, 1)}}};
    if (!is_max) spec.attributes.set("count_padding", random_.integer(0, 1));
    return graph_.append(std::move(spec));
  }

  Node* upsample(Node* x) {
    NodeSpec spec{random_.pick({Op::UpsampleNearest2d, Op::UpsampleBilinear2d}), {x}};
    if (spec.op == Op::UpsampleBilinear2d)
      spec.attributes.set("align_corners", random_.integer(0, 1));
    if (x->type().shape[2] * x->type().shape[3] < 100 && random_.chance(0.5F)) {
      spec.attributes.set("scale_h", 2.0);
      spec.attributes.set("scale_w", random_.pick({1.5, 2.0}));
    } else {
      for (const int64_t extent : pair(3, 13))
        spec.operands.push_back(graph_.append(NodeSpec::size(extent)));
    }
    return graph_.append(std::move(spec));
  }

  Node* pointwise(Node* x, const char* call, const char* function) {
    return graph_.append({Op::Pointwise, {x}, {{"call", call}, {"function", function}}});
  }

  Node* size(int64_t value) { return graph_.append(NodeSpec::size(value)); }

  /// A chain of ops that only move elements.
  Node* rearranged(Node* x) {
    for (int64_t steps = random_.integer(1, 4); steps > 0; --steps) {
      const int64_t axis = random_.integer(1, 3);
      const bool is_long = x->type().shape[axis] > 2;
      const int64_t kind = random_.integer(0, 4);
      if (kind == 0)
        x = graph_.append(
            {Op::Permute, {x}, {{"order", random_.pick({Ints{0, 2, 3, 1}, Ints{0, 1, 3, 2}})}}});
      if (kind == 1)
        x = graph_.append({Op::Roll, {x, size(random_.integer(-5, 5))}, {{"axis", axis}}});
      if (kind == 2) x = graph_.append({Op::Flip, {x}, {{"axis", axis}}});
      if (kind == 3 && is_long)
        x = graph_.append(
            {Op::Slice, {x, size(1), size(99)}, {{"axis", axis}, {"step", random_.integer(1, 2)}}});
      if (kind == 4 && is_long) {
        x = graph_.append({Op::Pad,
                           {x, size(2), size(1)},
                           {{"axis", axis},
                            {"mode", axis > 1 && random_.chance(0.5F) ? "reflect" : "constant"}}});
      }
    }
    return x;
  }

  Node* attention(Node* x) {
    Node* keys = graph_.append(
        {Op::Permute, {conv(x, x->type().shape[1], 1)}, {{"order", Ints{0, 1, 3, 2}}}});
    Node* scores = graph_.append({Op::MatMul, {pointwise(x, "aten::tanh($0)", "tanh"), keys}});
    return graph_.append({Op::MatMul, {graph_.append({Op::Softmax, {scores}, {{"axis", 3}}}), x}});
  }

  Node* transposed_conv(Node* x) {
    const bool is_small = x->type().shape[2] * x->type().shape[3] < 100;
    const Ints stride = pair(1, is_small ? 3 : 1);
    return graph_.append(
        {Op::Conv2d,
         {x, weights({6, x->type().shape[1], 3, random_.integer(3, 4)}), weights({6})},
         {{"transposed", 1},
          {"stride", stride},
          {"padding", pair(0, 1)},
          {"dilation", pair(1, 2)},
          {"output_padding", Ints{stride[0] - 1, 0}}}});
  }

  Node* step(Node* x) {
    const int64_t channels = x->type().shape[1];
    const auto positive = [&] { return constant(random_.uniform({channels}, 0.5, 1.5)); };
    switch (random_.integer(0, 20)) {
      case 0:
      case 1:
        return conv(x, random_.pick({5, 8, 16, 34}), 1, random_.pick({1, 1, 2}));
      case 2:
        return conv(x, channels,
                    channels % 2 == 0 ? random_.pick<int64_t>({2, channels}) : channels);
      case 3:
      case 4:
        return graph_.append({Op::BatchNorm,
                              {x, positive(), positive(), weights({channels}), positive()},
                              {{"eps", 1e-3}, {"momentum", 0.1}}});
      case 5:
      case 6:
        return graph_.append({random_.pick({Op::Relu, Op::Relu6}), {x}});
      case 7:
        return graph_.append(
            {Op::Add, {x, partner(x, 1)}, {{"alpha", random_.pick({1.0, 1.0, -0.7})}}});
      case 8:
        return graph_.append({Op::Cat, {x, partner(x, 2)}, {{"axis", 1}}});
      case 9:
        return pool(x);
      case 10:
        return upsample(x);
      case 11:
        return graph_.append({Op::AdaptiveAvgPool2d, {x}, {{"size", pair(2, 7)}}});
      case 12: {
        Node* gate = random_.chance(0.5F)
                         ? x
                         : graph_.append({Op::AdaptiveAvgPool2d, {x}, {{"size", Ints{1, 1}}}});
        return graph_.append(
            {Op::Mul, {x, pointwise(conv(gate, channels, 1), "aten::sigmoid($0)", "sigmoid")}});
      }
      case 13:
        return pointwise(x, "aten::hardswish($0)", "hardswish");
      case 14:
        return rearranged(x);
      case 15:
        return attention(x);
      case 16:
        return transposed_conv(x);
      case 17:
        return graph_.append({Op::Affine, {x, positive(), weights({channels})}});
      case 18:
        return pointwise(pointwise(x, "aten::tanh($0)", "tanh"), "aten::gelu($0)", "gelu");
      default:
        return graph_.append({Op::Dropout, {x}, {{"p", 0.5}}});
    }
  }

  Random random_;
  ir::Graph graph_;
  std::vector<Node*> values_;
  std::map<Shape, Node*> weights_;
};

}  // namespace

ir::Graph random_graph(uint64_t seed, int steps) { return Generator(seed).run(steps); }

}  // namespace qatc::test
