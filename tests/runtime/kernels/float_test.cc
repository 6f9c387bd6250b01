#include "tests/runtime/kernels/tester.h"

namespace qatc::runtime {
namespace {

using test::Random;

/// Which NaN an operation gives, and which zero from a minimum, is the CPU's choice.
Tensor canonical(Tensor values) {
  for (float& value : values.values<float>()) value = std::isnan(value) ? NAN : value + 0.0F;
  return values;
}

Tensor with_extremes(Random& random, int64_t count) {
  Tensor values = fenced(random.normal({count}, 4));
  for (float& value : values.values<float>()) {
    if (random.chance(0.2F))
      value = random.pick<float>({0, 2.5F, -100, 100, 3e38F, INFINITY, -INFINITY, NAN});
  }
  return values;
}

TEST_CASE("a row of int8 weights becomes the reference's floats") {
  check_all([](const Kernels& kernels, Random& random, int64_t n) {
    const Tensor weights = blank(DType::I8, n);
    for (int8_t& weight : weights.values<int8_t>())
      weight = static_cast<int8_t>(random.integer(-128, 127));
    const Tensor out = blank(DType::F32, n);
    kernels.dequantize_weights(weights.values<int8_t>().data(), n, 0.3F, f32(out));
    return out;
  });
}

TEST_CASE("functions of one number have the reference's bits") {
  for (size_t kind = 0; kind < names_of(Unary::Kind{}).size(); ++kind) {
    INFO(names_of(Unary::Kind{})[kind]);
    check_all([&](const Kernels& kernels, Random& random, int64_t n) {
      const Tensor out = blank(DType::F32, n);
      kernels.map({static_cast<Unary::Kind>(kind), 0.7F, 2}, f32(with_extremes(random, n)), n,
                  f32(out));
      return canonical(out);
    });
  }
}

TEST_CASE("functions of two numbers have the reference's bits") {
  for (size_t kind = 0; kind < names_of(Binary::Kind{}).size(); ++kind) {
    INFO(names_of(Binary::Kind{})[kind]);
    check_all([&](const Kernels& kernels, Random& random, int64_t n) {
      const int64_t rows = random.integer(1, 3);
      const Tensor out = blank(DType::F32, rows * n);
      const int64_t step = random.integer(0, 2);
      const int64_t row_step = random.integer(0, 2);
      const Tensor x = with_extremes(random, rows * n);
      const Tensor y = with_extremes(random, (rows - 1) * row_step + (n - 1) * step + 1);
      const Interval interval = random.chance(0.5F) ? Interval{-9, 9} : Interval{};
      kernels.combine({static_cast<Binary::Kind>(kind), -1.5F, interval}, {f32(x), 1, n},
                      {f32(y), step, row_step}, rows, n, {f32(out), n});
      return canonical(out);
    });
  }
}

TEST_CASE("rows that are folded, or scaled and added, have the reference's bits") {
  check_all([](const Kernels& kernels, Random& random, int64_t n) {
    const int64_t rows = random.integer(1, 5);
    const Tensor in = fenced(random.normal({rows * n}));
    const Tensor out = fenced(random.normal({n}));
    kernels.combine({Binary::Kind::Add}, {f32(out), 1}, {f32(in), 1, n}, rows, n, {f32(out), 0});
    kernels.add_scaled(f32(in), 0.3F, n, f32(out));
    return out;
  });
}

TEST_CASE("rows are added in double, one after the other") {
  check_all([](const Kernels& kernels, Random& random, int64_t n) {
    const int64_t rows = random.integer(1, 11);
    const int64_t stride = n + 3;
    const Tensor in = fenced(random.normal({(rows - 1) * stride + n}));
    for (float& x : in.values<float>()) x *= random.pick({1e-9F, 1.0F, 1e9F});  // So order shows.
    std::vector<double> sums(n, 0.1);
    std::vector<double> expected = sums;
    for (int64_t i = 0; i < rows * n; ++i) expected[i % n] += f32(in)[i / n * stride + i % n];
    kernels.add_rows({f32(in), stride}, rows, n, sums.data());
    CHECK(sums == expected);
    return Tensor::of<double>({n}, sums);
  });
}

TEST_CASE("softmax and layer norm have the reference's bits") {
  check_all([](const Kernels& kernels, Random& random, int64_t n) {
    const int64_t rows = random.integer(3, 9);
    const Tensor out = blank(DType::F32, (1 + rows) * n);
    const Tensor in = fenced(random.normal({rows * n}, 20));
    kernels.softmax(f32(in) + (rows - 1) * n, n, n % 2 == 0, false, f32(out));
    const Norm norm{1e-5F, /*is_rms=*/n % 3 == 0, f32(in) + n, f32(in) + 2 * n};
    kernels.normalize(f32(in), rows, n, norm, f32(out) + n);
    return out;
  });
}

TEST_CASE("the exponential and the error function are as close as their comments say") {
  for (int i = -86'000; i < 88'000; ++i) {
    const float x = static_cast<float>(i) / 1000;
    REQUIRE(std::abs(formula::exp(x) / std::exp(double{x}) - 1) < 3e-7);
    REQUIRE(std::abs(formula::erf_tail(x / 16) - std::erfc(std::abs(x / 16.0))) < 6e-7);
  }
  for (const float x : {-87.0F, -300.0F, -1e9F, -3e38F, -INFINITY}) CHECK(formula::exp(x) == 0);
  CHECK(formula::exp(89) == INFINITY);
  CHECK(std::isnan(formula::exp(NAN)));
}

TEST_CASE("the polynomials are as close to the two GELUs as their comment says") {
  for (int i = -12'000; i < 12'000; ++i) {
    const float x = static_cast<float>(i) / 1000;
    const double inner = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * std::pow(double{x}, 3));
    REQUIRE(std::abs(formula::kGelu(x) - x * std::erfc(-x / std::numbers::sqrt2) / 2) < 3e-6);
    REQUIRE(std::abs(formula::kGeluTanh(x) - x * (1 + std::tanh(inner)) / 2) < 3e-6);
  }
  CHECK(formula::kGelu(0) == 0);
  CHECK(formula::kGelu(INFINITY) == INFINITY);
  CHECK(std::abs(formula::kGeluTanh(-3e38F)) < 3e-6);
  CHECK(std::isnan(formula::kGelu(NAN)));
}

TEST_CASE("the polynomial is as close to SiLU as its comment says") {
  for (int i = -120'000; i < 120'000; ++i) {
    const float x = static_cast<float>(i) / 1000;
    REQUIRE(std::abs(formula::silu(x) - x / (1 + std::exp(-double{x}))) < 4e-6);
  }
  CHECK(formula::silu(0) == 0);
  CHECK(formula::silu(3e38F) == 3e38F);
  CHECK(formula::silu(-3e38F) == 0);
  CHECK(formula::silu(INFINITY) == INFINITY);
  CHECK(std::isnan(formula::silu(NAN)));
}

}  // namespace
}  // namespace qatc::runtime
