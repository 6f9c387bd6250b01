#include "runtime/base/hadamard.h"
#include "runtime/kernels/attention.h"
#include "runtime/kernels/token_linear.h"
#include "tests/runtime/kernels/tester.h"

namespace qatc::runtime {
namespace {

using test::Random;
using enum Unary::Kind;

Tensor with_one(float value, Tensor values, Random& random) {
  f32(values)[random.integer(0, values.size() - 1)] = value;
  return values;
}

Tensor tokens_of(const Tensor& rows, const Kernels& kernels, const float* centre = nullptr,
                 int32_t top = 255) {
  const int64_t width = rows.shape()[1];
  Tensor tokens = blank(DType::U8, rows.shape()[0] * token_bytes(width));
  std::ranges::fill(tokens.values<uint8_t>(), 0xFF);
  kernels.quantize_tokens({f32(rows), width}, rows.shape()[0], centre, width, top, u8(tokens));
  return tokens;
}

TEST_CASE("a token is rounded as the reference rounds it") {
  check_all([](const Kernels& kernels, Random& random, int64_t n) {
    const float odd = random.pick<float>({1, 1, 900, -3e38F, INFINITY, NAN});
    const Tensor rows =
        fenced(with_one(odd, random.normal({4, n}, random.pick({1e-20F, 3.0F})), random));
    const Tensor centre = fenced(random.normal({n}, 5));
    return tokens_of(rows, kernels, n % 2 ? f32(centre) : nullptr, random.pick({255, 255, 15}));
  });
}

TEST_CASE("a rotated token is rounded as the reference rounds it") {
  check_all([](const Kernels& kernels, Random& random, int64_t n) {
    const int64_t width = (1 + n % 40) * kHadamardOrder;
    const int64_t count = random.integer(1, 4);
    const float odd = random.pick<float>({1, 1, 900, -3e38F, INFINITY, NAN});
    const Tensor rows = fenced(with_one(odd, random.normal({count, width}), random));
    const Tensor gains = fenced(random.normal({width}));
    const Tensor centre = fenced(random.normal({width}, 5));
    const Tensor scratch = blank(DType::F32, 2 * width);
    Tensor tokens = blank(DType::U8, count * token_bytes(width));
    kernels.quantize_rotated_tokens({f32(rows), width}, count, f32(gains), f32(centre), width,
                                    random.pick({255, 255, 15}), f32(scratch), u8(tokens));
    return tokens;
  });
}

TEST_CASE("the Hadamard transform is a product with its matrix") {
  check_all([](const Kernels& kernels, Random& random, int64_t n) {
    const int64_t run = 1 + n % 40;
    const int64_t width = run * kHadamardOrder;
    const Tensor in = fenced(random.normal({width}));
    const Tensor gains = fenced(random.normal({width}));
    Tensor out = blank(DType::F32, width);
    kernels.hadamard(f32(in), f32(gains), width, f32(out));
    const int64_t at = random.integer(0, width - 1);
    double expected = 0;
    for (int64_t i = at % run; i < width; i += run)
      expected += hadamard_entry(at / run, i / run) * f32(in)[i] * f32(gains)[i];
    CHECK(std::abs(f32(out)[at] - expected) < 1e-5);
    return out;
  });
}

TEST_CASE("a linear layer on tokens has the reference's bits") {
  check_all([](const Kernels& kernels, Random& random, int64_t n) {
    const int64_t tokens = random.pick({1, 5, 13, 40});
    // Weights up to 24 make bundles, and those up to 127 are not pair-safe.
    const int64_t largest = random.pick({24, 64, 64, 127});
    const int64_t inputs = largest == 24 ? random.integer(128, 200) : random.integer(1, 70);

    const Tensor weight = random.integers(DType::I8, {n, inputs}, -largest, largest);
    const Tensor scales = random.uniform({n}, 0.001F, 0.01F);
    const TokenLayer layer{
        .bias = PackedMatrix::padded(random.normal({n}).values<float>()),
        .interval = random.chance(0.2F) ? Interval{0, 6} : Interval{},
        .function =
            random.chance(0.5F)
                ? std::optional(Unary{random.pick({GeluPolynomial, GeluTanhPolynomial, Silu})})
                : std::nullopt,
        .has_residual = random.chance(0.5F)};
    WeightPool pool;
    const PackedMatrix packed(weight, scales.values<float>(), kernels, pool);
    if (largest == 24 && n >= 16)
      CHECK((packed.products(1).kind == Product::BundledBytes) == kernels.is_avx2_or_older());
    const Tensor rows = with_one(n % 9 == 0 ? NAN : 50, random.normal({tokens, inputs}), random);
    return run_job(plan_token_linear(packed, layer, kernels, tokens, 3),
                   {tokens_of(rows, kernels), fenced(random.normal({tokens, n}))}, tokens * n);
  });
}

TEST_CASE("every token gets its activation once, though that waits for the next tile") {
  check_all([](const Kernels& kernels, Random& random, int64_t n) {
    const int64_t tokens = random.integer(17, 32);
    const int64_t inputs = random.integer(88, 120);
    constexpr int64_t kOutputs = 64;
    const Tensor weight = random.integers(DType::I8, {kOutputs, inputs}, -64, 64);
    const Tensor scales = random.uniform({kOutputs}, 0.001F, 0.01F);
    const std::optional<Unary> functions[] = {std::nullopt, Unary{GeluPolynomial},
                                              Unary{GeluTanhPolynomial}, Unary{Silu}};
    const TokenLayer layer{.bias = PackedMatrix::padded(random.normal({kOutputs}).values<float>()),
                           .interval = n % 3 == 0 ? Interval{-1, 2} : Interval{},
                           .function = functions[n % 4],
                           .has_residual = n % 5 == 0};
    const Kernels cpu = with_spare_adders(kernels, true);
    WeightPool pool;
    const PackedMatrix packed(weight, scales.values<float>(), cpu, pool);
    return run_job(plan_token_linear(packed, layer, cpu, tokens, 1),
                   {tokens_of(random.normal({tokens, inputs}), kernels),
                    fenced(random.normal({tokens, kOutputs}))},
                   tokens * kOutputs);
  });
}

/// Runs the layer on a CPU with spare adders, and tells whether it took pairs.
std::pair<Tensor, bool> run_layer(const Tensor& weight, int32_t token_bits, const TokenLayer& layer,
                                  const std::vector<Tensor>& inputs, const Kernels& kernels,
                                  int64_t threads) {
  const int64_t outputs = weight.shape()[0];
  const int64_t tokens = inputs[0].size() / token_bytes(weight.shape()[1]);
  const Kernels cpu = with_spare_adders(kernels, true);
  WeightPool pool;
  const PackedMatrix packed(weight, std::vector(outputs, 0.004F), cpu, pool, token_bits);
  const Job job = plan_token_linear(packed, layer, cpu, tokens, threads);
  return {run_job(job, inputs, tokens * outputs), job.kernel == "per_token_paired"};
}

/// The same for a layer that has no bias, on rows that it rounds first.
std::pair<Tensor, bool> multiplied(const Tensor& rows, int32_t token_bits, const Tensor& weight,
                                   const Kernels& kernels, int64_t threads) {
  const TokenLayer layer{PackedMatrix::padded(std::vector(weight.shape()[0], 0.0F))};
  const Tensor tokens = fenced(tokens_of(rows, kernels, nullptr, (1 << token_bits) - 1));
  return run_layer(weight, token_bits, layer, {tokens}, kernels, threads);
}

std::vector<const Kernels*> kernels_that_pair_bytes() {
  std::vector<const Kernels*> found;
  std::ranges::copy_if(kernels_under_test(), std::back_inserter(found), [](const Kernels* each) {
    return with_spare_adders(*each, true).pairs_bytes();
  });
  return found;
}

TEST_CASE("pairs of 7-bit words give the reference's bits") {
  for (const Kernels* kernels : kernels_that_pair_bytes()) {
    Random random(7);
    // One, two and three chunks, with each number of words and of bytes left over.
    for (int64_t n = 0; n < 24; ++n) {
      const int64_t inputs = std::array{192, 432, 900}[n % 3] + n;
      // Two threads share the channels of few tokens, and cut many into bands.
      const int64_t threads = n % 4 == 3 ? 2 : 1;
      const int64_t tokens = (n % 8 == 7 ? 128 : 60) + n % 5;
      const int64_t outputs = random.pick({128, 128, 200});
      INFO(kernels->isa << ": " << tokens << " x " << inputs << " x " << outputs);
      const Tensor weight = random.integers(DType::I8, {outputs, inputs}, -64, 64);
      const std::optional<Unary> functions[] = {{}, {}, Unary{GeluPolynomial}, Unary{Silu}};
      const TokenLayer layer{.bias = PackedMatrix::padded(random.normal({outputs}).values<float>()),
                             .interval = n % 7 == 0 ? Interval{0, 6} : Interval{},
                             .function = functions[n % 4],
                             .has_residual = random.chance(0.5F)};
      const Tensor rows = with_one(NAN, random.uniform({tokens, inputs}, -1, 2), random);
      const std::vector operands = {fenced(tokens_of(rows, *kernels, nullptr, 127)),
                                    fenced(random.normal({tokens, outputs}))};
      const auto [result, is_paired] = run_layer(weight, 7, layer, operands, *kernels, threads);
      CHECK(is_paired);
      CHECK(result == run_layer(weight, 7, layer, operands, scalar_kernels(), threads).first);
    }
  }
}

TEST_CASE("bytes are paired only where no sum of a token and a weight can leave its byte") {
  constexpr int64_t kTokens = 60, kInputs = 192, kOutputs = 128;
  struct Case {
    int32_t token_bits;
    int8_t last_weight;
    bool is_paired;
  };
  for (const Kernels* kernels : kernels_that_pair_bytes()) {
    for (const Case& each : {Case{7, 64, true}, Case{4, -64, true}, Case{7, 65, false},
                             Case{7, -65, false}, Case{8, 64, false}}) {
      INFO(kernels->isa << ": " << each.token_bits << " bits, and " << int{each.last_weight});
      // Every token and weight is at one end of its range.
      Random random(8);
      const Tensor weight(DType::I8, {kOutputs, kInputs});
      for (int8_t& w : weight.values<int8_t>()) w = random.pick<int8_t>({-64, 64});
      weight.values<int8_t>().back() = each.last_weight;
      const Tensor rows = random.integers(DType::I8, {kTokens, kInputs}, 0, 1).cast(DType::F32);
      const auto [result, is_paired] = multiplied(rows, each.token_bits, weight, *kernels, 1);
      CHECK(is_paired == each.is_paired);
      CHECK(result == multiplied(rows, each.token_bits, weight, scalar_kernels(), 1).first);
    }
  }
}

TEST_CASE("bundles of every size give the reference's bits for 7-bit tokens") {
  check_all([](const Kernels& kernels, Random& random, int64_t n) {
    const int64_t inputs = random.integer(100, 260);
    const int64_t largest = random.pick({20, 44, 52, 64});
    const Tensor weight = random.integers(DType::I8, {n, inputs}, -largest, largest);
    return multiplied(random.normal({1 + n % 11, inputs}), 7, weight, kernels, 2).first;
  });
}

TEST_CASE("a token's words are bundled only while the worst token of its bits fits int16") {
  constexpr int64_t kInputs = 512, kOutputs = 16;
  check_all([](const Kernels& kernels, Random& random, int64_t n) {
    // One channel has weights, of one sign, and the token's largest byte is under each.
    const Tensor weight(DType::I8, {kOutputs, kInputs});
    const Tensor row(DType::F32, {1, kInputs});
    const int64_t first = random.integer(0, kOutputs - 1) * kInputs;
    const int64_t largest = random.pick({33, 45, 64, 127});
    for (int64_t i = n % 4; i < kInputs; i += 4) {
      weight.values<int8_t>()[first + i] =
          static_cast<int8_t>((n % 3 == 0 ? -1 : 1) * (random.integer(21, largest) | 1));
      f32(row)[i] = 1;
    }
    return multiplied(row, random.pick({7, 7, 8}), weight, kernels, 2).first;
  });
}

TEST_CASE("tokens of 7 bits can bundle weights that are too large for those of 8") {
  const Tensor weight(DType::I8, {16, 256});
  std::ranges::fill(weight.values<int8_t>(), 40);
  for (const Kernels* kernels : kernels_under_test()) {
    for (const int32_t bits : {7, 8}) {
      WeightPool pool;
      const PackedMatrix packed(weight, std::vector(16, 1.0F), *kernels, pool, bits);
      CHECK((packed.products(1).kind == Product::BundledBytes) ==
            (bits == 7 && kernels->is_avx2_or_older()));
    }
  }
}

/// Two heads, which lie side by side in each row.
Attention two_heads(int64_t queries, int64_t keys, int64_t depth, int64_t value_depth) {
  const auto side_by_side = [](int64_t width) { return Matrices{{0, width}, 2 * width}; };
  return {queries,
          keys,
          depth,
          value_depth,
          false,
          side_by_side(depth),
          side_by_side(depth),
          side_by_side(value_depth),
          side_by_side(value_depth)};
}

TEST_CASE("attention has the reference's bits") {
  check_all([](const Kernels& kernels, Random& random, int64_t n) {
    const int64_t keys = n % 20 == 0 ? 500 + 5 * n : n;
    Attention a = two_heads(n % 7 == 0 ? 70 : random.integer(1, 9), keys,
                            random.pick({1, 7, 8, 32, 64}), random.pick({1, 5, 16, 40, 70}));
    a.causal = random.chance(0.4F);
    a.bias_is_one_column = random.chance(0.1F);
    const int64_t columns = a.bias_is_one_column ? 1 : keys;
    if (random.chance(0.6F)) a.bias = Matrices{{0, 0}, random.pick<int64_t>({0, columns})};
    Tensor bias = random.normal({a.queries, columns});
    const float hidden = random.pick({0.3F, 0.95F});
    for (float& term : bias.values<float>())
      term = random.chance(hidden) ? random.pick({-INFINITY, -3e38F}) : term;
    std::vector inputs = {
        random.normal({a.queries, 2 * a.depth}, 2), random.normal({keys, 2 * a.depth}),
        random.normal({keys, 2 * a.value_depth}), random.uniform({1}, -0.2F, 1), bias};
    if (n % 5 == 0)
      with_one(random.pick({NAN, INFINITY}), inputs[random.pick({0, 1, 2, 4})], random);
    for (Tensor& input : inputs) input = fenced(input);
    const Kernels cpu = with_spare_adders(kernels, random.chance(0.5F));
    return run_job(plan_attention(a, cpu, 3), inputs, a.queries * 2 * a.value_depth);
  });
}

TEST_CASE("a causal mask may end a sum of weighted values anywhere, in the second sum too") {
  constexpr int64_t kTokens = AttentionWeight::kKeysInSum + 70;
  Random random(32);
  Attention a = two_heads(kTokens, kTokens, 2, 33);
  a.causal = true;
  const std::vector inputs = {random.normal({kTokens, 4}), random.normal({kTokens, 4}),
                              random.normal({kTokens, 66}), random.uniform({1}, 0.5F, 1)};
  const auto run = [&](const Kernels& kernels) {
    return run_job(plan_attention(a, kernels, 1), inputs, kTokens * 66);
  };
  const Tensor expected = run(scalar_kernels());
  for (const Kernels* kernels : kernels_under_test()) {
    INFO(kernels->isa);
    CHECK(run(with_spare_adders(*kernels, true)) == expected);
  }
}

TEST_CASE("the largest weights on the largest values leave neither int32 nor a pair's int16") {
  constexpr int64_t kKeys = 3 * AttentionWeight::kKeysInSum;
  const Tensor zeros(DType::F32, {kKeys, 2});
  for (const float value : {-5.0F, 5.0F}) {
    const Tensor values = Tensor::of({kKeys, 2}, std::vector(2 * kKeys, value));
    for (const Kernels* kernels : kernels_under_test()) {
      for (const bool pairs : {false, true}) {
        const Kernels cpu = with_spare_adders(*kernels, pairs);
        const Job job = plan_attention(two_heads(1, kKeys, 1, 1), cpu, 1);
        CHECK(std::abs(f32(run_job(job, {zeros, zeros, values, zeros}, 2))[0] - value) < 1e-5);
      }
    }
  }
}

TEST_CASE("an attention weight is the exponential, to its last bits") {
  for (int i = 0; i < 13'000; ++i) {
    const float score = static_cast<float>(-i) / 1000;
    const double exact = 32500 * std::exp(double{score});
    REQUIRE(std::abs(AttentionWeight::of(score, 0) - exact) < 1 + 3e-4 * exact);
  }
  CHECK(AttentionWeight::of(7, 7) == AttentionWeight::kLargest);
  CHECK(AttentionWeight::of(-INFINITY, 0) == 0);
}

}  // namespace
}  // namespace qatc::runtime
