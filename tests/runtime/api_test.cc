#include <thread>

#include "qatc/runtime_cxx.h"
#include "runtime/model.h"
#include "tests/runtime/programs.h"

namespace qatc::runtime {
namespace {

Session open(const Program& program, const Session::Options& options = {}) {
  const std::string bytes = serialize(program);  // Gone before the model runs.
  return {bytes.data(), bytes.size(), options};
}

Tensor run(const Session& session, const Tensor& input) {
  const std::vector<Array> inputs = {
      {static_cast<qatc_dtype>(input.dtype()), input.data(), input.shape()}};
  std::vector<Array> outputs = session.describe_outputs(inputs);
  Tensor result(DType::F32, {outputs[0].shape, outputs[0].shape + outputs[0].rank});
  outputs[0].data = result.data();
  session.run(inputs, outputs);
  return result;
}

TEST_CASE("a session names its ports, and serves callers of several shapes with one plan") {
  Program program = small_program();
  CHECK(open(program).output_names() == std::vector<std::string>{"output0"});
  program.back().attributes.set("names", "scores");
  const Session session = open(program, {.threads = 2, .max_plans = 1});
  CHECK(session.input_names() == std::vector<std::string>{"x"});
  CHECK(session.output_names() == std::vector<std::string>{"scores"});

  std::array<bool, 4> right{};
  std::vector<std::jthread> callers;
  for (int i = 0; i < 4; ++i) {
    callers.emplace_back([&, i] {
      const Tensor input = test::Random(i).normal({1, 16, 8 + i, 20});
      const Tensor expected = Model(program, {.threads = 1}).run({{input}})[0];
      right[i] = true;
      for (int turn = 0; turn < 10; ++turn) right[i] &= run(session, input) == expected;
    });
  }
  callers.clear();
  CHECK(std::ranges::count(right, true) == 4);
}

TEST_CASE("uint8 images give the bits of their normalized floats") {
  test::Random random(2);
  Session::Options options;
  for (int c = 0; c < 16; ++c) {
    options.image_mean.push_back(random.real(0, 1));
    options.image_std.push_back(random.real(0.1F, 1));
  }
  const Tensor pixels = random.integers(DType::U8, {2, 7, 9, 16}, 0, 255);
  const Tensor floats(DType::F32, {2, 16, 7, 9});
  for (int64_t i = 0; const float pixel : pixels.values<uint8_t>()) {
    const int64_t c = i % 16;
    floats.values<float>()[(i / (63 * 16) * 16 + c) * 63 + i / 16 % 63] =
        (pixel / 255 - options.image_mean[c]) / options.image_std[c];
    ++i;
  }
  CHECK(run(open(small_program(), options), pixels) == run(open(small_program()), floats));
  CHECK_CONTAINS(test::error_of<RuntimeError>(
                     [] { open(small_program(), {.image_mean = {0}, .image_std = {1}}); }),
                 "takes 16 channels");
}

TEST_CASE("a wrong call is refused with its cause") {
  const Session session = open(small_program());
  const Tensor image(DType::F32, {1, 16, 8, 8});
  const std::vector<Array> inputs = {{QATC_FLOAT32, image.data(), image.shape()}};
  CHECK_CONTAINS(test::error_of<RuntimeError>([] { Session("nowhere.qatc"); }),
                 "cannot read nowhere.qatc");
  CHECK_CONTAINS(test::error_of<RuntimeError>([] { Session("QATC", 4, {}); }), "damaged");
  CHECK_CONTAINS(test::error_of<RuntimeError>([] { open(small_program(), {.max_plans = -1}); }),
                 "at least one plan");
  CHECK_CONTAINS(test::error_of<RuntimeError>([&] { session.describe_outputs({}); }),
                 "takes 1 inputs");
  CHECK_CONTAINS(test::error_of<RuntimeError>(
                     [&] { session.describe_outputs({{QATC_FLOAT32, nullptr, Shape(9, 1)}}); }),
                 "0 to 8 axes");
  CHECK_CONTAINS(
      test::error_of<RuntimeError>([&] { session.run(inputs, session.describe_outputs(inputs)); }),
      "is null");
  CHECK_CONTAINS(test::error_of<RuntimeError>([&] { session.run(inputs, inputs); }),
                 "whose shapes are [1,16,2,2]");
}

}  // namespace
}  // namespace qatc::runtime
