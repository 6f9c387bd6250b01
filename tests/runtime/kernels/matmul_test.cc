#include "runtime/kernels/matmul.h"

#include "tests/runtime/kernels/tester.h"

namespace qatc::runtime {
namespace {

using test::Random;

Tensor run(const MatMul& product, const Tensor& left, const Tensor& right, const Kernels& kernels) {
  const Job job = plan_matmul(product, kernels, 3);
  const DType dtype = product.epilogue.kind == Epilogue::Kind::Float ? DType::F32 : DType::U8;
  Tensor out = blank(dtype, std::ssize(product.pairs) * product.rows * product.columns);
  const Tensor scratch = blank(DType::U8, job.scratch);
  std::ranges::fill(scratch.values<uint8_t>(), 0xFF);
  const std::byte* inputs[] = {left.data(), right.data()};
  for (int64_t task = 0; task < job.tasks; ++task)
    job.run({task, inputs, out.data(), scratch.data()});
  return out;
}

TEST_CASE("a product of two activations has the reference's bits") {
  check_all([](const Kernels& kernels, Random& random, int64_t n) {
    MatMul product{random.pick<int64_t>({1, 5, 13, 230}),
                   random.integer(1, 21),
                   n,
                   {{0, 1}, {0, 0}},
                   n % 4 == 0};
    const auto operand = [&](int64_t count) {
      return fenced(product.is_float ? random.normal({count})
                                     : random.integers(DType::U8, {count}, 0, 255));
    };
    if (!product.is_float) {
      product.zero_points = {random.pick({0, 128, 255}), random.pick({0, 77, 255})};
      product.multiplier = 1.0F / 200 / static_cast<float>(product.depth);
    }
    product.epilogue = {n % 2 == 0 ? Epilogue::Kind::Float : Epilogue::Kind::Quantized,
                        random_stage(random)};
    const Tensor left = operand(product.rows * product.depth);
    return run(product, left, operand(2 * product.depth * n), kernels);
  });
}

TEST_CASE("the longest product does not leave int32, and a longer one is refused") {
  MatMul product{1, kMaxMatMulDepth, 1, {{0, 0}}, false, {255, 255}, 1, {Epilogue::Kind::Float}};
  const Tensor zeros(DType::U8, {kMaxMatMulDepth});
  for (const Kernels* kernels : kernels_under_test()) {
    CHECK(f32(run(product, zeros, zeros, *kernels))[0] ==
          static_cast<float>(255 * 255 * kMaxMatMulDepth));
  }
  ++product.depth;
  CHECK_ERROR(plan_matmul(product, scalar_kernels(), 1), "too many for int32");
}

}  // namespace
}  // namespace qatc::runtime
