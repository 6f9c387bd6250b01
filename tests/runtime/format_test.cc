#include "tests/runtime/programs.h"

namespace qatc::runtime {
namespace {

Program read(const std::string& bytes) {
  return deserialize(Tensor::of<uint8_t>({std::ssize(bytes)}, {bytes.begin(), bytes.end()}));
}

TEST_CASE("a program comes back from its bytes") {
  CHECK(read(serialize(small_program())) == small_program());
}

TEST_CASE("int8 values take the bits that they need, and come back") {
  test::Random random(1);
  const auto holding = [](const Tensor& values) {
    return Program{{Op::Constant, {}, {}, {{"value", values}}, {DType::I8, values.shape()}},
                   {Op::Output}};
  };
  for (int bits = 1; bits <= 8; ++bits) {
    for (const int64_t count : {0, 1, 7, 8, 9, 4001}) {
      const int64_t half = 1 << (bits - 1);
      const Program program = holding(random.integers(DType::I8, {count}, -half, half - 1));
      REQUIRE(read(serialize(program)) == program);
      REQUIRE(std::ssize(serialize(program)) < count * bits / 8 + 400);
    }
  }
}

TEST_CASE("every changed bit and every truncation is refused") {
  const std::string good = serialize(small_program());
  for (size_t i = 0; i < good.size(); ++i) {
    std::string bad = good;
    bad[i] = static_cast<char>(bad[i] ^ (1 << (i % 8)));
    REQUIRE_THROWS_AS(read(bad), Error);
    REQUIRE_THROWS_AS(read(good.substr(0, i)), Error);
  }
}

TEST_CASE("a sound file with an unsound program is refused") {
  const auto spoiled = [](const std::function<void(Program&)>& spoil) {
    Program program = small_program();
    spoil(program);
    return read(serialize(program));
  };
  CHECK_ERROR(spoiled([](Program& p) { p[4].operands[0] = 4; }),
              "block.conv1 (quantized::conv2d, net.py:7): it uses a value before");
  CHECK_ERROR(spoiled([](Program& p) { p.pop_back(); }), "no output");
  CHECK_ERROR(spoiled([](Program& p) { p[1].type.shape[0] = 8; }), "not of its type");
  CHECK_ERROR(spoiled([](Program& p) { p[3].type.quantization = {{0}}; }), "scale 0");
  CHECK_ERROR(spoiled([](Program& p) { p[3].type.quantization = {{1}, 16, 4}; }), "zero point 16");
}

}  // namespace
}  // namespace qatc::runtime
