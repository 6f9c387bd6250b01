#include "runtime/base/arithmetic.h"
#include "runtime/base/geometry.h"
#include "tests/support/catch.h"
#include "tests/support/random.h"

namespace qatc {
namespace {

TEST_CASE("rounding is half to even, whatever the zero point") {
  const OutputStage stage{.zero_point = 7};
  CHECK(stage.narrow(0.5F) == 7);
  CHECK(stage.narrow(1.5F) == 9);
  CHECK(stage.narrow(-2.5F) == 5);
  CHECK(stage.narrow(1e30F) == 255);
  CHECK(stage.narrow(NAN) == 0);
}

TEST_CASE("a quantization covers its range and holds zero exactly") {
  test::Random random(1);
  for (int i = 0; i < 500; ++i) {
    const float low = random.real(-9, 3);
    const Interval range{low, low + random.real(0, 9)};
    const auto bits = static_cast<int32_t>(random.integer(2, 8));
    const Quantization q = choose_quantization(range, bits);
    const OutputStage stage = output_stage(q);
    for (const float x : {range.low, range.high, 0.0F}) {
      const float back = centred(stage.narrow(x * inverse_scale(q)), q.zero_point) * q.scale();
      REQUIRE(std::abs(back - x) <= (x == 0 ? 0 : 0.501F * q.scale()));
    }
  }
  CHECK(choose_quantization({0, 0}, 8).scale() == kMinScale);
}

TEST_CASE("ReLU and ReLU6 are the clamp") {
  const Quantization q{{0.1F}, 20, 8};
  CHECK(output_stage(q, Activation::Relu).low == 20);
  CHECK(output_stage(q, Activation::Relu).high == 255);
  CHECK(output_stage(q, Activation::Relu6).high == 80);
}

TEST_CASE("windows slide as in PyTorch") {
  const Window window{.kernel = {3, 2}, .stride = {2, 2}, .padding = {1, 1}, .ceil_mode = true};
  CHECK(window.slide({1, 2, 6, 5}) ==
        Shape{1, 2, 4, 3});  // The last column would start in the padding.
  CHECK(window.slide({kDynamic, 2, kDynamic, 4}) == Shape{kDynamic, 2, kDynamic, 3});
  CHECK_ERROR((Window{.kernel = {5, 5}}).slide({1, 1, 4, 9}), "smaller than its 5x5 window");
}

TEST_CASE("sizes divide as in Python") {
  CHECK(size_arithmetic(SizeFunction::FloorDiv, -7, 2) == -4);
  CHECK(size_arithmetic(SizeFunction::Mod, -7, 2) == 1);
  CHECK(size_arithmetic(SizeFunction::Le, 3, 3) == 1);
  CHECK_ERROR(size_arithmetic(SizeFunction::Mod, 1, 0), "undefined");
  CHECK_ERROR(size_arithmetic(SizeFunction::Mul, INT64_MAX, 2), "undefined");
}

TEST_CASE("a tensor refuses an impossible shape, and a cast that would lose its value") {
  CHECK_ERROR(Tensor(DType::U8, {1 << 30, 1 << 30, 1 << 30}), "2^36");
  CHECK_ERROR(Tensor::of<float>({1}, {1.5F}).cast(DType::I64), "1.5 is no int64");
  CHECK_ERROR(Tensor::of<int64_t>({1}, {256}).cast(DType::U8), "256 is no uint8");
}

TEST_CASE("a failed write leaves the earlier file, and nothing else") {
  const Path folder = test::scratch_path("atomic");
  std::filesystem::create_directories(folder);
  write_file(folder / "a", "earlier");
  CHECK_ERROR(write_atomically(folder / "a",
                               [](const Path& draft) {
                                 std::filesystem::resize_file(draft, 3);
                                 fail("disk full");
                               }),
              "disk full");
  CHECK(as_text(read_file(folder / "a")) == "earlier");
  CHECK(std::distance(std::filesystem::directory_iterator(folder), {}) == 1);
  CHECK_ERROR(write_file(folder / "missing" / "a", ""), "there is no folder");
}

}  // namespace
}  // namespace qatc
