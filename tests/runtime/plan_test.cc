#include "runtime/kernels/isa.h"
#include "tests/runtime/programs.h"

namespace qatc::runtime {
namespace {

/// Adds 2 * i to element `i`, between steps that would reuse the room of those positions.
Program with_positions(const std::vector<int32_t>& outputs) {
  const Type size{DType::Size};
  const Type floats{DType::F32, {kDynamic}};
  return {{Op::Input, {}, {}, {{"name", "x"}}, floats},
          {Op::SizeConstant, {}, {}, {{"value", 0}}, size},
          {Op::SizeConstant, {}, {}, {{"value", 1}}, size},
          {Op::SizeOf, {}, {0}, {{"axis", 0}}, size},
          {Op::Arange, {}, {1, 3, 2}, {}, {DType::I64, {kDynamic}}},
          {Op::Cast, {}, {4}, {}, floats},
          {Op::Relu, {}, {0}, {}, floats},
          {Op::Binary, {}, {5, 5}, {{"function", "add"}}, floats},
          {Op::Binary, {}, {6, 7}, {{"function", "add"}}, floats},
          {Op::Binary, {}, {8, 6}, {{"function", "add"}}, floats},
          {Op::Binary, {}, {9, 9}, {{"function", "max"}}, floats},
          {Op::Output, {}, outputs}};
}

constexpr int32_t kPositions = 7, kResult = 10;

Tensor expected_for(const Tensor& x) {
  Tensor y(DType::F32, x.shape());
  for (int64_t i = 0; i < x.size(); ++i) {
    const float positive = std::max(x.values<float>()[i], 0.0F);
    y.values<float>()[i] = positive + static_cast<float>(2 * i) + positive;
  }
  return y;
}

std::string steps_of(const Model& model, const Tensor& x) {
  return join(model.profile({{x}}), " ", [](const Layer& layer) { return layer.op; });
}

TEST_CASE("what follows from the shapes alone is computed once for each of them") {
  const Model model(with_positions({kResult}));
  test::Random random(1);
  for (const int64_t length : {40, 40, 7, 40, 7}) {
    const Tensor x = random.normal({length});
    CHECK(model.run({{x}})[0] == expected_for(x));
    CHECK(steps_of(model, x) == "relu binary binary binary");
  }
}

TEST_CASE("an invariant value that is too large to keep is computed in every run") {
  const Model model(with_positions({kResult}));
  const Tensor x(DType::F32, {(4 << 20) + 1});
  CHECK(steps_of(model, x).starts_with("arange cast"));
  CHECK(model.run({{x}})[0] == expected_for(x));
}

TEST_CASE("every output is written in every run, be it invariant, repeated or an input") {
  const Model model(with_positions({kPositions, kResult, kPositions, 0, kResult}));
  for (const int seed : {1, 2}) {
    const Tensor x = test::Random(seed).normal({3});
    const std::vector<Tensor> outputs = model.run({{x}});
    const Tensor positions = Tensor::of<float>({3}, {0, 2, 4});
    CHECK(outputs == std::vector{positions, expected_for(x), positions, x, expected_for(x)});
  }
}

TEST_CASE("one plan skips the zeros of one input and not of the next, and its profile says so") {
  test::Random random(4);
  const Tensor weight = random.integers(DType::I8, {256, 256, 3, 3}, -60, 60);
  const Type floats{DType::F32, {1, 256, kDynamic, kDynamic}};
  const Program program = {
      {Op::Input, {}, {}, {{"name", "x"}}, floats},
      {Op::Constant, {}, {}, {{"value", weight}}, {DType::I8, weight.shape(), Quantization{{1}}}},
      {Op::Quantize, {}, {0}, {}, {DType::U8, floats.shape, Quantization{{1}}}},
      int8({Op::Conv2d, {}, {2, 1}, {{"padding", Ints{1, 1}}}, floats}),
      {Op::Output, {}, {3}}};
  const Kernels& cpu = select_kernels();
  if (!cpu.sparse || !cpu.has_spare_adders) SKIP("this CPU never skips zeros");
  const Model model(program, {.threads = 2});
  const Model peer(program, {.isa = "scalar"});
  // At the first size Winograd is the dense kernel. The second's gets its weights back from there.
  for (const int64_t side : {14, 7}) {
    for (const float density : {0.05F, 0.9F}) {
      const Tensor x(DType::F32, {1, 256, side, side});
      for (float& value : x.values<float>())
        value = random.chance(density) ? random.real(1, 255) : 0;
      CHECK(model.run({{x}}) == peer.run({{x}}));
      const std::vector<Layer> layers = model.profile({{x}});
      // Zen 4 expects too little of it at these sizes, and AVX2 at the first.
      if (!cpu.halves_vectors && (cpu.has_dot_product || side == 7))
        CHECK(std::ranges::count(layers, "sparse", &Layer::kernel) == (density < 0.5F));
    }
  }
}

}  // namespace
}  // namespace qatc::runtime
