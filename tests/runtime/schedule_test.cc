#include "runtime/schedule/rewrites.h"
#include "tests/runtime/programs.h"

namespace qatc::runtime {
namespace {

/// Writes a program of int8 images, each with a range of its own.
class Images {
 public:
  explicit Images(uint64_t seed = 1) : random_(seed) {
    program_.push_back(
        {Op::Input, {}, {}, {{"name", "x"}}, {DType::F32, {kDynamic, 8, kDynamic, kDynamic}}});
    program_.push_back({Op::Quantize, {}, {0}, {}, bytes(8)});
  }

  static constexpr int32_t kInput = 1;

  int64_t channels(int32_t x) const { return program_[x].type.shape[1]; }

  int32_t conv(int32_t x, int64_t outputs = 8, int64_t groups = 1) {
    const Tensor weight =
        random_.integers(DType::I8, {outputs, channels(x) / groups, 3, 3}, -60, 60);
    const Type type{DType::I8, weight.shape(), Quantization{{0.003F}}};
    program_.push_back({Op::Constant, {}, {}, {{"value", weight}}, type});
    return append(Op::Conv2d, {x, last()}, {{"padding", Ints{1, 1}}, {"groups", groups}}, outputs);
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

  /// What each step fused, for the steps that did. It also holds the results, with all rewrites and
  /// without each, to those of one instruction at a time.
  std::string fused(const std::vector<int32_t>& outputs) {
    Program program = program_;
    program.push_back({Op::Output, {}, outputs});
    const std::vector inputs = {random_.normal({2, 8, 7, 9})};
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

  Type bytes(int64_t count) {
    const Quantization range{{random_.real(0.03F, 0.08F)},
                             static_cast<int32_t>(random_.integer(90, 160))};
    return {DType::U8, {kDynamic, count, kDynamic, kDynamic}, range};
  }

  int32_t append(Op op, const std::vector<int32_t>& operands, const Attributes& attributes,
                 int64_t count) {
    program_.push_back(int8({op, {}, operands, attributes, bytes(count)}));
    return last();
  }

  test::Random random_;
  Program program_;
};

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
