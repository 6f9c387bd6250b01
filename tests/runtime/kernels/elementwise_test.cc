#include <numeric>

#include "tests/runtime/kernels/tester.h"

namespace qatc::runtime {
namespace {

using test::Random;

Tensor bytes(Random& random, int64_t count) {
  return fenced(random.integers(DType::U8, {count}, 0, 255));
}
int32_t zero_point(Random& random) { return static_cast<int32_t>(random.integer(0, 255)); }

Rescale random_rescale(Random& random) {
  return {zero_point(random), random.pick({0.5F, 0x1p80F, random.real(0.1F, 2)}),
          random_stage(random)};
}

/// Ordinary values, ties, and every kind of extreme.
Tensor awkward_floats(Random& random, int64_t count) {
  Tensor values = fenced(random.uniform({count}, -150, 150));
  for (float& value : values.values<float>()) {
    if (random.chance(0.3F))
      value = random.pick<float>(
          {std::round(value) + 0.5F, NAN, INFINITY, -INFINITY, 3e9F, -3e9F, 4e4F, -0.0F});
  }
  return values;
}

TEST_CASE("quantize tells of one value that is not finite, wherever it is") {
  check_all([](const Kernels& kernels, Random& random, int64_t n) {
    Tensor out = blank(DType::U8, 3 * n);
    const Tensor in = fenced(random.uniform({3 * n}, -1e38F, 1e38F));
    const auto both = [&] {
      return kernels.quantize(f32(in), 3 * n, 9, {}, u8(out)) +
             kernels.quantize_rgb(f32(in), n, n, 9, {}, u8(out));
    };
    CHECK(both() == 2);
    f32(in)[random.integer(0, 3 * n - 1)] = random.pick({NAN, INFINITY, -INFINITY});
    CHECK(both() == 0);
    return out;
  });
}

TEST_CASE("quantize and dequantize have the reference's bits") {
  check_all([](const Kernels& kernels, Random& random, int64_t n) {
    Tensor out = blank(DType::U8, n);
    const Tensor in = awkward_floats(random, n);
    kernels.quantize(f32(in), n, 1, random_stage(random), u8(out));
    return out;
  });
  check_all([](const Kernels& kernels, Random& random, int64_t n) {
    Tensor out = blank(DType::U8, 3 * n);
    const Tensor in = awkward_floats(random, 3 * n + 10);
    kernels.quantize_rgb(f32(in), n + 5, n, 0.7F, random_stage(random), u8(out));
    return out;
  });
  check_all([](const Kernels& kernels, Random& random, int64_t n) {
    Tensor out = blank(DType::F32, n);
    const Tensor in = bytes(random, n);
    kernels.dequantize(u8(in), n, 0.037F, zero_point(random), f32(out));
    return out;
  });
}

TEST_CASE("rescale, add and affine have the reference's bits") {
  check_all([](const Kernels& kernels, Random& random, int64_t n) {
    const int64_t rows = random.pick({1, 3, 70});
    Tensor out = blank(DType::U8, rows * (n + 3) - 3);
    const Tensor in = bytes(random, rows * n);
    kernels.rescale(u8(in), rows, n, random_rescale(random), u8(out), n + 3);
    return out;
  });
  check_all([](const Kernels& kernels, Random& random, int64_t n) {
    Tensor out = blank(DType::U8, n);
    const Tensor in = bytes(random, 2 * n);
    const Addition sum{zero_point(random), zero_point(random), 0.5F, random.real(-1, 1),
                       random_stage(random)};
    kernels.add(u8(in), u8(in) + n, n, sum, u8(out));
    return out;
  });
  check_all([](const Kernels& kernels, Random& random, int64_t n) {
    Tensor out = blank(DType::U8, 2 * n);
    const Tensor in = bytes(random, 2 * n);
    const Tensor terms = fenced(random.normal({2 * n}));
    kernels.affine(u8(in), 2, n, 100, f32(terms), f32(terms) + n, random_stage(random), u8(out));
    return out;
  });
}

TEST_CASE("multiplying rows by a row has the reference's bits") {
  check_all([](const Kernels& kernels, Random& random, int64_t n) {
    const int64_t rows = random.pick({1, 3, 300});
    Tensor out = blank(DType::U8, rows * n);
    const Tensor a = bytes(random, rows * n);
    const Tensor b = bytes(random, n);
    const Multiplication product{zero_point(random), zero_point(random),
                                 random.pick({0x1p-7F, 0x1p80F, random.real(0.001F, 0.02F)}),
                                 random_stage(random)};
    kernels.multiply(u8(a), u8(b), rows, n, product, u8(out));
    return out;
  });
}

TEST_CASE("a rescale in fixed point equals its formula, and there nearly always is one") {
  Random random(3);
  int found = 0;
  for (int i = 0; i < 500; ++i) {
    const bool is_typical = i < 300;
    const Rescale formula =
        is_typical ? Rescale{zero_point(random), random.real(0.05F, 4), {zero_point(random)}}
                   : random_rescale(random);
    const auto fixed_point = FixedPointRescale::of(formula);
    if (!fixed_point) continue;
    found += is_typical ? 1 : 0;
    for (int q = 0; q < 256; ++q) REQUIRE((*fixed_point)(q) == formula(q));
  }
  CHECK(found > 270);
  CHECK(!FixedPointRescale::of({0, 0.5F, {}}));  // Ties go to even, up and down in turn.

  check_all([](const Kernels& kernels, Random& own, int64_t n) {
    const auto any = [&](int64_t low, int64_t high) { return own.integer(low, high); };
    const FixedPointRescale rescale{
        static_cast<int16_t>(any(0, 3)), static_cast<int16_t>(any(-300, 100)),
        static_cast<uint16_t>(any(0, UINT16_MAX)), static_cast<uint8_t>(any(0, 255)),
        static_cast<uint8_t>(any(0, 255))};
    Tensor out = blank(DType::U8, 2 * n + 3);
    kernels.rescale_fixed_point(u8(bytes(own, 2 * n)), 2, n, rescale, u8(out), n + 3);
    return out;
  });
}

TEST_CASE("a table gives the reference's entries") {
  check_all([](const Kernels& kernels, Random& random, int64_t n) {
    Tensor out = blank(DType::U8, 2 * n + 3);
    const Tensor in = bytes(random, 2 * n);
    kernels.look_up(u8(in), 2, n, random_table(random), u8(out), n + 3);
    return out;
  });
}

TEST_CASE("rows of half a vector are looked up in pairs, and the last may be alone") {
  for (const int64_t columns : {8, 16, 32}) {
    check_all([=](const Kernels& kernels, Random& random, int64_t rows) {
      Tensor out = blank(DType::U8, (rows - 1) * (columns + 3) + columns);
      const Tensor in = bytes(random, rows * columns);
      kernels.look_up(u8(in), rows, columns, random_table(random), u8(out), columns + 3);
      return out;
    });
  }
}

TEST_CASE("SiLU's tables are smooth, and give the same entries in that form") {
  Random random(4);
  for (int i = 0; i < 100; ++i) {
    const Table table = silu_table(random);
    const auto smooth = SmoothTable::of(table);
    REQUIRE(smooth);
    for (const Kernels* kernels : kernels_under_test()) {
      INFO(kernels->isa);
      const Tensor entries = blank(DType::U8, 256 + i);
      std::iota(u8(entries), u8(entries) + entries.size(), 0);
      kernels->look_up_smooth(u8(entries), entries.size(), *smooth);
      for (int64_t q = 0; q < entries.size(); ++q) REQUIRE(u8(entries)[q] == table[q % 256]);
    }
  }
}

TEST_CASE("a table is smooth only while its remainders fit four bits") {
  Table table{};
  table[200] = 15;
  CHECK(SmoothTable::of(table));
  table[200] = 16;
  CHECK(!SmoothTable::of(table));
}

TEST_CASE("pooling has the reference's bits") {
  for (const bool is_max : {true, false}) {
    check_all([=](const Kernels& kernels, Random& random, int64_t n) {
      Tensor out = blank(DType::U8, n);
      const int64_t rows = random.integer(1, 4);
      const int64_t columns = random.integer(1, 4);
      const Tensor in = bytes(random, ((rows - 1) * 9 + (columns - 1) * 2 + 1) * n);
      const Patch<uint8_t> patch{u8(in), rows, columns, 9 * n, 2 * n, n};
      const Rescale mean{zero_point(random), 1 / static_cast<float>(rows * columns),
                         random_stage(random)};
      is_max ? kernels.max_pool(patch, u8(out)) : kernels.sum_pool(patch, mean, u8(out));
      return out;
    });
  }
}

TEST_CASE("a pool of more bright pixels than 16 bits can sum has the reference's bits") {
  check_all([](const Kernels& kernels, Random& random, int64_t n) {
    Tensor out = blank(DType::U8, n);
    const int64_t columns = random.pick({128, 129, 257, 258});
    const int64_t row_step = (columns + random.integer(0, 1)) * n;
    const Tensor in = fenced(random.integers(DType::U8, {row_step + columns * n}, 254, 255));
    const Rescale mean{250, 10 / static_cast<float>(columns), random_stage(random)};
    kernels.sum_pool({u8(in), 2, columns, row_step, n, n}, mean, u8(out));
    return out;
  });
}

TEST_CASE("bilinear blending has the reference's bits") {
  check_all([](const Kernels& kernels, Random& random, int64_t n) {
    Tensor out = blank(DType::F32, 5 * n);
    const Tensor in = bytes(random, 3 * n);
    const Blend columns[] = {
        {0, 0, 0}, {0, 1, 0.125F}, {0, 1, random.real(0, 1)}, {1, 2, 0.5F}, {2, 2, 0.25F}};
    kernels.blend_columns(u8(in), columns, 5, n, zero_point(random), f32(out));
    return out;
  });
  check_all([](const Kernels& kernels, Random& random, int64_t n) {
    Tensor out = blank(DType::U8, n);
    const Tensor in = fenced(random.uniform({2 * n}, -128, 128));
    const Blend blend{.weight = random.real(0, 1)};
    kernels.blend_rows(f32(in), f32(in) + n, n, blend, random.pick({0.9F, 0.9F, 0x1p22F, 0x1p80F}),
                       random_stage(random), u8(out));
    return out;
  });
}

TEST_CASE("transposing moves what the reference moves") {
  check_all([](const Kernels& kernels, Random& random, int64_t n) {
    const int64_t rows = random.integer(1, 40);
    Tensor out = blank(DType::F32, (n - 1) * (rows + 2) + rows);
    const Tensor in = fenced(random.normal({(rows - 1) * (n + 1) + n}));
    kernels.transpose(f32(in), rows, n, n + 1, f32(out), rows + 2);
    return out;
  });
  check_all([](const Kernels& kernels, Random& random, int64_t n) {
    const int64_t rows = random.integer(1, 40);
    Tensor out = blank(DType::U8, (n - 1) * (rows + 2) + rows);
    const Tensor in = bytes(random, (rows - 1) * (n + 1) + n);
    kernels.transpose_bytes(u8(in), rows, n, n + 1, u8(out), rows + 2);
    return out;
  });
}

TEST_CASE("a shuffle gathers the bytes at its offsets, and reads none beyond them") {
  Random random(31);
  for (int i = 0; i < 300; ++i) {
    // Some runs take turns, each forwards, backwards or with gaps.
    const int64_t runs = random.integer(1, 4);
    const int64_t stride = random.pick({1, 1, 2, -1});
    const int64_t apart = random.integer(16, 70);
    Ints offsets(random.integer(16, 140));
    for (int64_t c = 0; c < std::ssize(offsets); ++c)
      offsets[c] = c % runs * apart + c / runs * stride;
    const int64_t lowest = std::ranges::min(offsets);
    for (int64_t& offset : offsets) offset -= lowest;
    INFO(join(offsets, " "));
    const auto shuffle = ByteShuffle::of(offsets);
    REQUIRE(shuffle);
    CHECK(std::ranges::min(shuffle->loads, {}, &ByteShuffle::Load::offset).offset == 0);
    const Tensor in = bytes(random, std::ranges::max(offsets) + 1);
    const Tensor expected(DType::U8, {std::ssize(offsets)});
    std::ranges::transform(offsets, u8(expected), [&](int64_t at) { return u8(in)[at]; });
    for (const Kernels* kernels : kernels_under_test()) {
      INFO(kernels->isa);
      const Tensor out = blank(DType::U8, expected.size());
      kernels->shuffle_bytes(u8(in), *shuffle, u8(out));
      REQUIRE(out == expected);
    }
  }
}

TEST_CASE("bytes are no shuffle if they are few, far apart, outside, or within less than a load") {
  const auto is_shuffle = [](int64_t size, int64_t first, int64_t stride) {
    Ints offsets(size);
    for (int64_t c = 0; c < size; ++c) offsets[c] = first + c * stride;
    return ByteShuffle::of(offsets).has_value();
  };
  CHECK(is_shuffle(16, 0, 8));
  CHECK(!is_shuffle(15, 0, 8));
  CHECK(!is_shuffle(16, 0, 16));
  CHECK(!is_shuffle(16, -1, 8));
  CHECK(!is_shuffle(16, 5, 0));
}

}  // namespace
}  // namespace qatc::runtime
