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

}  // namespace
}  // namespace qatc::runtime
