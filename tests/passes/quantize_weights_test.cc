#include "runtime/base/arithmetic.h"
#include "tests/support/graphs.h"

namespace qatc::test {
namespace {

/// A conv of these weights after quantize-weights.
ir::Graph quantized(const Tensor& weight, const Tensor& bias,
                    const std::string& options = "weight_bits=8") {
  return after(ir::parse(sformat(R"(%x = input() {{name="x"}} : uint8[?,?,?,?]<scale=0.02>
                                    %f = dequantize(%x)
                                    %w = constant() {{value=float32{}({})}}
                                    %b = constant() {{value=float32{}({})}}
                                    %y = conv2d(%f, %w, %b) {{{}}}
                                    output(%y))",
                                 to_string(weight.shape()), ir::print_elements(weight),
                                 to_string(bias.shape()), ir::print_elements(bias), options)),
               "quantize-weights");
}

const ir::Node& stored(const ir::Graph& graph, size_t operand) {
  return find(graph, "conv2d").operand(operand)->input();
}

/// The largest pair sum, within a tap or running on across taps.
int largest_pair(const Tensor& weight) {
  const int64_t inputs = weight.shape()[1];
  const int64_t taps = weight.shape()[2] * weight.shape()[3];
  int largest = 0;
  for (int64_t c = 0; c < weight.shape()[0]; ++c) {
    const auto at = [&](int64_t i) {
      return weight.values<int8_t>()[(c * inputs + i % inputs) * taps + i / inputs];
    };
    for (int64_t i = 0; i + 1 < inputs * taps; ++i) {
      const bool within_tap = i % inputs % 2 == 0 && i % inputs + 1 < inputs;
      if (within_tap || i % 2 == 0) largest = std::max(largest, std::abs(at(i) + at(i + 1)));
    }
  }
  return largest;
}

TEST_CASE("weights are pair-safe for any channel count, and no coarser than that takes") {
  Random random(1);
  for (int i = 0; i < 100; ++i) {
    const Tensor weight =
        random.uniform({3, random.integer(1, 6), random.integer(2, 3), 3}, 0.5, 1);
    const int largest = largest_pair(stored(quantized(weight, random.normal({3})), 1).value());
    REQUIRE((largest <= kMaxPairSum && largest >= kMaxPairSum - 2));
  }
}

TEST_CASE("a scale is the least power of two that is enough") {
  const Tensor weight = Tensor::of<float>({3, 1, 1, 1}, {7, 7.1F, 0.01F});
  const ir::Graph graph =
      quantized(weight, Tensor(DType::F32, {3}), "weight_bits=4, power_of_two=1");
  CHECK(stored(graph, 1).type().quant().scales == std::vector{1.0F, 2.0F, 0x1p-9F});
}

TEST_CASE("fitted scales are kept, unless the weights would not fit") {
  const ir::Graph graph =
      quantized(Tensor::of<float>({2, 1, 1, 1}, {6, 14}), Tensor(DType::F32, {2}),
                "weight_bits=4, scales=float32[2](3, 1)");
  CHECK(stored(graph, 1).type().quant().scales == std::vector{3.0F, 2.0F});
}

TEST_CASE("the options set the range and the number of scales") {
  const Tensor weight = Random(1).uniform({3, 4, 3, 3}, 0.5, 1);
  const auto top = [&](const std::string& options) {
    return std::ranges::max(
        stored(quantized(weight, Tensor(DType::F32, {3}), options), 1).value().values<int8_t>());
  };
  CHECK(top("weight_bits=8, pair_safe=0") == 127);
  CHECK(top("weight_bits=4") == 7);
  CHECK(top("weight_bits=2") == 1);
  const ir::Graph whole =
      quantized(weight, Tensor(DType::F32, {3}), "weight_bits=8, per_channel=0");
  CHECK(stored(whole, 1).type().quant().scales.size() == 1);
}

TEST_CASE("a bias is never clipped, however small its channel's weights") {
  const Tensor weight = Tensor::of<float>({3, 2, 1, 1}, {0, 0, 1e-12F, -1e-12F, 1, -1});
  const Tensor bias = Tensor::of<float>({3}, {-3, 3, 0.5});
  const ir::Graph graph = quantized(weight, bias);
  const ir::Node& integers = stored(graph, 2);
  for (int64_t c = 0; c < 3; ++c) {
    const int64_t value = integers.value().values<int32_t>()[c];
    const float scale = integers.type().quant().scale(c);
    CHECK(scale == 0.02F * stored(graph, 1).type().quant().scale(c));
    CHECK(std::abs(static_cast<float>(value) * scale - bias.values<float>()[c]) < 1e-4);
    CHECK(std::abs(value) + 2 * 255 * 127 <= INT32_MAX);
  }
}

TEST_CASE("weights that are not finite are refused") {
  CHECK_ERROR(quantized(Tensor::of<float>({2, 1, 1, 1}, {1, NAN}), Tensor(DType::F32, {2})),
              "channel 1 hold NaN");
}

TEST_CASE(
    "quantize-weights waits for folded batch norms and input scales, and costs little accuracy") {
  const ir::Graph graph = after(calibrated(graph_of(kResidualNet)), "choose-ranges,freeze-bn");
  CHECK(ops_of(after(graph, "quantize-weights")) == ops_of(graph));
  CHECK(find(after(graph, "place-quantize,quantize-weights"), "conv2d_bn").operand(1)->name() ==
        "constant");
  const double db = closeness(graph, after(graph, "fold-bn,place-quantize,quantize-weights"));
  CHECK((db > 30 && db < 70));
}

}  // namespace
}  // namespace qatc::test
