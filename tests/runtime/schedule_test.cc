#include <set>

#include "runtime/kernels/isa.h"
#include "runtime/schedule/rewrites.h"
#include "tests/runtime/programs.h"

namespace qatc::runtime {
namespace {

/// Writes a program of images. Each int8 one has a range of its own.
class Images {
 public:
  explicit Images(uint64_t seed = 1, Pair size = {kDynamic, kDynamic}, int64_t inputs = 8)
      : random_(seed), size_(size) {
    program_.push_back({Op::Input, {}, {}, {{"name", "x"}}, {DType::F32, shape_with(inputs)}});
    program_.push_back({Op::Quantize, {}, {0}, {}, bytes(inputs)});
  }

  static constexpr int32_t kFloatInput = 0;
  static constexpr int32_t kInput = 1;

  int64_t channels(int32_t x) const { return program_[x].type.shape[1]; }

  int32_t conv(int32_t x, int64_t outputs = 8, int64_t groups = 1, int64_t side = 3,
               int64_t stride = 1) {
    const Tensor weight =
        random_.integers(DType::I8, {outputs, channels(x) / groups, side, side}, -60, 60);
    const Type type{DType::I8, weight.shape(), Quantization{{0.003F}}};
    program_.push_back({Op::Constant, {}, {}, {{"value", weight}}, type});
    return append(Op::Conv2d, {x, last()},
                  {{"padding", Ints(2, side / 2)}, {"stride", Ints(2, stride)}, {"groups", groups}},
                  outputs);
  }

  /// Gives the value a range that starts at 0, as it has after a ReLU.
  int32_t rectified(int32_t x) {
    program_[x].type = {DType::U8, program_[x].type.shape, Quantization{{0.02F}, 0}};
    return x;
  }

  /// The rest of an inverted residual.
  int32_t depthwise_and_projection(int32_t expansion) {
    const int64_t count = channels(expansion);
    return conv(rectified(conv(rectified(expansion), count, count)), 16, 1, 1);
  }

  int32_t table(int32_t x) {
    const Tensor entries = random_.integers(DType::U8, {256}, 0, 255);
    return append(Op::Pointwise, {x}, {{"function", "silu"}, {"table", entries}}, channels(x));
  }

  int32_t relu(int32_t x) { return append(Op::Relu, {x}, {}, channels(x)); }
  int32_t add(int32_t a, int32_t b) {
    return append(Op::Add, {a, b}, {{"alpha", -0.5}}, channels(a));
  }

  int32_t resize(int32_t x) {
    return append(Op::UpsampleBilinear2d, {x}, {{"scale_h", 1.05}, {"scale_w", 1.05}}, channels(x));
  }

  int32_t cat(int32_t a, int32_t b, int64_t axis = 1) {
    return append(Op::Cat, {a, b}, {{"axis", axis}}, channels(a) + (axis == 1 ? channels(b) : 0));
  }

  int32_t constant(const Shape& shape) {
    program_.push_back(
        {Op::Constant, {}, {}, {{"value", random_.normal(shape)}}, {DType::F32, shape}});
    return last();
  }

  /// An op that gives floats in the shape of its first operand.
  int32_t floats(Op op, const std::vector<int32_t>& operands, const Attributes& attributes = {},
                 Activation activation = Activation::None) {
    const Type type{DType::F32, program_[operands[0]].type.shape};
    program_.push_back({op, activation, operands, attributes, type});
    return last();
  }

  int32_t silu(int32_t x) { return floats(Op::Pointwise, {x}, {{"function", "silu"}}); }

  int32_t quantize(int32_t x) {
    program_.push_back({Op::Quantize, {}, {x}, {}, bytes(channels(x))});
    return last();
  }

  Program with_outputs(const std::vector<int32_t>& outputs) const {
    Program program = program_;
    program.push_back({Op::Output, {}, outputs});
    return program;
  }

  /// What each step fused, for the steps that did. It also holds the results, with all rewrites and
  /// without each, to those of one instruction at a time.
  std::string fused(const std::vector<int32_t>& outputs, const Shape& shape = {2, 8, 7, 9}) {
    const Program program = with_outputs(outputs);
    const std::vector inputs = {random_.normal(shape)};
    Options apart{.threads = 1, .isa = "scalar"};
    for (const Rewrite& rewrite : kRewrites) apart.skipped_rewrites.emplace_back(rewrite.name);
    const std::vector expected = Model(program, apart).run(inputs);
    for (const std::string& name : apart.skipped_rewrites)
      CHECK(Model(program, {.threads = 1, .skipped_rewrites = {name}}).run(inputs) == expected);
    CHECK(Model(program, {.threads = 1, .isa = "scalar"}).run(inputs) == expected);

    const Model model(program, {.threads = 2});
    CHECK(model.run(inputs) == expected);
    std::vector<std::string> steps;
    for (const Layer& layer : model.layers({{inputs[0].shape()}})) {
      if (!layer.post_ops.empty()) steps.push_back(join(layer.post_ops, "+"));
    }
    return join(steps, ", ");
  }

 private:
  int32_t last() const { return static_cast<int32_t>(program_.size()) - 1; }

  Shape shape_with(int64_t count) const { return {kDynamic, count, size_[0], size_[1]}; }

  Type bytes(int64_t count) {
    const Quantization range{{random_.real(0.03F, 0.08F)},
                             static_cast<int32_t>(random_.integer(90, 160))};
    return {DType::U8, shape_with(count), range};
  }

  int32_t append(Op op, const std::vector<int32_t>& operands, const Attributes& attributes,
                 int64_t count) {
    program_.push_back(int8({op, {}, operands, attributes, bytes(count)}));
    return last();
  }

  test::Random random_;
  Pair size_;
  Program program_;
};

constexpr int32_t kFloatInput = Images::kFloatInput;
constexpr int32_t kInput = Images::kInput;

TEST_CASE("fuse-activations puts tables and ReLUs behind a conv") {
  Images p;
  CHECK(p.fused({p.relu(p.table(p.conv(kInput)))}) == "pointwise+relu");
}

TEST_CASE("fuse-activations leaves a value that has another reader, or another kind of kernel") {
  Images p;
  const int32_t x = p.conv(kInput);
  CHECK(p.fused({p.table(x), x, p.table(p.resize(kInput))}).empty());
}

TEST_CASE("fuse-residual-adds takes the conv on either side") {
  Images p;
  CHECK(p.fused({p.add(p.conv(kInput), kInput), p.add(kInput, p.conv(kInput))}) == "add, add");
}

TEST_CASE("fuse-residual-adds takes the earlier operand if the later cannot") {
  Images p;
  const int32_t earlier = p.conv(kInput);
  CHECK(p.fused({p.add(earlier, p.table(kInput))}) == "add");
}

TEST_CASE("fuse-residual-adds gives a conv one residual, with activations around it") {
  Images p;
  const int32_t once = p.table(p.add(p.table(p.conv(kInput)), kInput));
  CHECK(p.fused({p.add(once, kInput)}) == "pointwise+add+pointwise");
}

TEST_CASE("fuse-residual-adds leaves a value that is read twice") {
  Images p;
  const int32_t x = p.conv(kInput);
  const int32_t y = p.conv(kInput);
  CHECK(p.fused({p.add(x, x), p.add(y, kInput), y}).empty());
}

TEST_CASE("concatenate-in-place has convs and resizes write their channels") {
  Images p;
  const int32_t first = p.table(p.conv(kInput, 5));
  CHECK(p.fused({p.cat(p.cat(first, p.resize(kInput)), kInput)}) == "pointwise+cat, cat");
}

TEST_CASE("concatenate-in-place leaves other axes, and parts that have another reader") {
  Images p;
  const int32_t x = p.conv(kInput);
  const int32_t y = p.conv(kInput);
  CHECK(p.fused({p.cat(p.conv(kInput), kInput, 2), p.cat(x, x), p.cat(y, kInput), y}).empty());
}

TEST_CASE("fuse-float-elementwise takes functions, constants and a quantize, in either layout") {
  Images p;
  const int32_t channels_last = p.floats(Op::Dequantize, {p.conv(kInput, 5)});
  std::vector<int32_t> outputs;
  for (int32_t x : {kFloatInput, channels_last}) {
    x = p.floats(Op::Mul, {p.silu(x), p.constant({p.channels(x), 1, 1})});
    x = p.floats(Op::Add, {x, p.constant({})}, {{"alpha", -0.5}}, Activation::Relu);
    x = p.floats(Op::Binary, {x, p.constant({1, p.channels(x), 1, 1})}, {{"function", "div"}});
    outputs.push_back(p.quantize(p.floats(Op::Relu6, {x})));
  }
  // In the larger images, blocks and threads start in the middle of a row and of a pixel.
  for (const Shape& shape : {Shape{2, 8, 7, 9}, Shape{1, 8, 47, 53}}) {
    CHECK(p.fused(outputs, shape) ==
          "mul+add+binary+relu6+quantize, pointwise+mul+add+binary+relu6+quantize");
  }
}

bool fuses_inverted_residuals() {
  const Kernels& kernels = select_kernels();
  return kernels.lanes > 4 && !kernels.has_tiles;
}

TEST_CASE("fuse-by-rows makes one step of each inverted residual, where the shapes suit it") {
  Images p(1, {kDynamic, kDynamic}, 3);
  const int32_t x = p.depthwise_and_projection(p.conv(kInput, 48, 1, 3, 2));
  const int32_t y = p.add(x, p.depthwise_and_projection(p.conv(x, 72, 1, 1)));
  const std::string stem =
      select_kernels().stem_windows ? "quantize+conv2d+conv2d" : "conv2d+conv2d";
  CHECK(p.fused({y}, {2, 3, 12, 16}) ==
        (fuses_inverted_residuals() ? stem + ", conv2d+conv2d+add" : "add"));
  CHECK(p.fused({y}, {2, 3, 12, 14}) == "add");

  // One model has plans of both kinds, which count the same multiplications for a pixel.
  const Model model(p.with_outputs({y}), {.threads = 1});
  const Model scalar(p.with_outputs({y}), {.isa = "scalar"});
  std::set<int64_t> macs;
  for (const int64_t width : {14, 16, 10}) {
    const std::vector inputs = {test::Random(width).normal({1, 3, 12, width})};
    CHECK(model.run(inputs) == scalar.run(inputs));
    int64_t sum = 0;
    for (const Layer& layer : model.layers({{inputs[0].shape()}})) sum += layer.macs;
    macs.insert(sum / width);
  }
  CHECK(macs.size() == 1);

  const Tensor flawed(DType::F32, {1, 3, 12, 16});
  flawed.values<float>()[77] = NAN;
  CHECK_ERROR(model.run({{flawed}}), "quantize: it meets NaN");
}

TEST_CASE("fuse-by-rows leaves a value that has another reader") {
  Images p(1, {kDynamic, kDynamic}, 3);
  const int32_t x = p.depthwise_and_projection(p.conv(kInput, 48, 1, 3, 2));
  const int32_t expanded = p.conv(x, 72, 1, 1);
  CHECK(p.fused({kInput, expanded, p.depthwise_and_projection(expanded)}, {2, 3, 12, 16}) ==
        (fuses_inverted_residuals() ? "conv2d+conv2d" : ""));
}

TEST_CASE("fuse-float-elementwise starts at an op on two values, and may end in float") {
  Images p;
  const int32_t gated = p.floats(Op::Mul, {kFloatInput, p.silu(kFloatInput)});
  CHECK(p.fused({p.silu(gated)}, {1, 8, 47, 53}) == "pointwise");
}

TEST_CASE("fuse-float-elementwise starts at an affine op, in either layout") {
  Images p;
  std::vector<int32_t> outputs;
  for (const int32_t x : {kFloatInput, p.floats(Op::Dequantize, {p.conv(kInput)})}) {
    const int32_t affine = p.floats(Op::Affine, {x, p.constant({8}), p.constant({8})});
    outputs.push_back(p.quantize(p.silu(affine)));
  }
  CHECK(p.fused(outputs, {1, 8, 47, 53}) == "pointwise+quantize, pointwise+quantize");
}

TEST_CASE("fuse-float-elementwise leaves a value with another reader, and RGB") {
  Images p;
  const int32_t x = p.silu(kFloatInput);
  const int32_t rgb = p.floats(Op::Dequantize, {p.conv(kInput, 3)});
  CHECK(p.fused({p.quantize(x), x, p.quantize(rgb)}).empty());
}

TEST_CASE("fuse-float-elementwise leaves an operand that is computed, or may enlarge the value") {
  Images p;
  const int32_t computed = p.floats(Op::Mul, {p.silu(kFloatInput), kFloatInput});
  const int32_t by_column = p.floats(Op::Mul, {p.silu(kFloatInput), p.constant({9})});
  CHECK(p.fused({computed, by_column}).empty());
  CHECK(p.fused({by_column}, {2, 8, 7, 1}).empty());
}

TEST_CASE("fuse-float-elementwise leaves a constant whose order depends on the layout") {
  Images p(1, {7, 9});
  const int32_t channels_last = p.floats(Op::Dequantize, {p.conv(kInput)});
  CHECK(p.fused({p.floats(Op::Mul, {channels_last, p.constant({1, 8, 7, 1})})}).empty());
}

TEST_CASE("a quantize that is a post-op refuses NaN, and names its own place") {
  const Type floats{DType::F32, {kDynamic}};
  const Type bytes{DType::U8, {kDynamic}, Quantization{{0.1F}}};
  const Model model({{Op::Input, {}, {}, {{"name", "x"}}, floats},
                     {Op::Pointwise, {}, {0}, {{"function", "sqrt"}}, floats},
                     {Op::Quantize, {}, {1}, {}, bytes, {{"head.fc"}}},
                     {Op::Output, {}, {2}}},
                    {});
  const auto run = [&](float x) { return model.run({{Tensor::of<float>({1}, {x})}}); };
  CHECK(run(4)[0].values<uint8_t>()[0] == 20);
  CHECK_ERROR(run(-4), "head.fc (quantize): it meets NaN");
}

TEST_CASE("no rewrite changes a bit of a random program") {
  test::Random random(1);
  std::string all;
  for (uint64_t seed = 0; seed < 40; ++seed) {
    INFO("seed " << seed);
    Images p(seed);
    std::vector values = {kInput};
    for (int i = 0; i < 8; ++i) {
      const int32_t x = values.back();
      const int32_t other = values[random.integer(0, i / 2)];
      const auto next = [&] {
        switch (random.integer(0, 5)) {
          case 0:
            return p.conv(x, p.channels(x), p.channels(x));
          case 1:
            return random.chance(0.5F) ? p.table(x) : p.relu(x);
          case 2:
            return p.add(other,
                         p.channels(x) == p.channels(other) ? x : p.conv(x, p.channels(other)));
          case 3:
            return p.channels(x) < 40 ? p.cat(x, other) : p.table(x);
          case 4:
            return p.resize(x);
          default:
            return p.conv(x, random.pick({3, 8, 20}));
        }
      };
      values.push_back(next());
    }
    all += p.fused({values.back()}) + ", ";
  }
  INFO(all);
  for (const char* chain : {"add+", "+cat"}) CHECK(all.find(chain) != std::string::npos);
}

}  // namespace
}  // namespace qatc::runtime
