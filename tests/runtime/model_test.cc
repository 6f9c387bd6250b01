#include <atomic>
#include <thread>

#include "runtime/arena.h"
#include "runtime/kernels/isa.h"
#include "tests/runtime/programs.h"

namespace {
std::atomic<int64_t> allocations = 0;
}  // namespace

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
[[gnu::noinline]] void* operator new(size_t bytes) {
  ++allocations;
  return std::malloc(bytes);
}
[[gnu::noinline]] void operator delete(void* block) noexcept { std::free(block); }
[[gnu::noinline]] void operator delete(void* block, size_t /*bytes*/) noexcept { std::free(block); }

TEST_CASE("running allocates nothing") {
  const qatc::runtime::Model model(qatc::runtime::small_program(), {.threads = 2});
  const std::vector inputs = {qatc::test::Random(1).normal({2, 16, 40, 40})};
  const int64_t at_start = allocations;
  const std::vector outputs = model.run(inputs);
  const int64_t before = allocations;
  model.run(inputs, outputs);
  const int64_t after = allocations;
  CHECK(before > at_start);
  CHECK(after == before);
}

TEST_CASE("plans are kept as far as their number and their bytes allow, and the latest always") {
  using namespace qatc::runtime;
  const std::vector small = {qatc::test::Random(1).normal({1, 16, 8, 8})};
  const std::vector large = {qatc::test::Random(1).normal({1, 16, 64, 64})};
  const auto plans_again = [&](const Options& options, const auto& second) {
    const Model model(small_program(), options);
    const std::vector outputs = model.run(small);
    model.run(second);
    const int64_t before = allocations;
    model.run(small, outputs);
    return allocations > before;
  };
  CHECK(!plans_again({.threads = 1}, large));
  CHECK(plans_again({.threads = 1, .plans = 1}, large));
  CHECK(plans_again({.threads = 1, .plan_bytes = large[0].size()}, large));
  CHECK(!plans_again({.threads = 1, .plan_bytes = 1}, small));
}
#endif

namespace qatc::runtime {
namespace {

Tensor run(const Model& model, const Tensor& input) { return model.run({{input}})[0]; }

TEST_CASE("the bits depend on neither instruction set, threads nor batch") {
  const Tensor input = test::Random(1).normal({5, 16, 22, 31});
  const Tensor expected = run(Model(small_program(), {1, "scalar"}), input);
  for (const Isa& isa : instruction_sets()) {
    if (!isa.supported) continue;
    for (const int threads : {1, 2, 5}) {
      const Model model(small_program(), {threads, std::string(isa.name)});
      CHECK(run(model, input) == expected);
      CHECK(run(model, input.rows(3, 4)) == expected.rows(3, 4));
    }
  }
}

TEST_CASE("a batch that is too large for the cache runs in rounds, unless its samples mix") {
  const Tensor input = test::Random(1).normal({6, 16, 256, 256});
  const Model model(small_program());
  const Tensor whole = run(model, input);
  for (const int64_t i : {0, 3, 5}) CHECK(run(model, input.rows(i, i + 1)) == whole.rows(i, i + 1));

  Program mixing = small_program();
  mixing.back() = {Op::Cat, {}, {8, 8}, {{"axis", 0}}, mixing[8].type};
  mixing.push_back({Op::Output, {}, {9}});
  CHECK(run(Model(mixing), input).rows(6, 12) == whole);
}

TEST_CASE("callers may share a model, each with shapes of its own") {
  const Model model(small_program(), {.threads = 2});
  const Model alone(small_program(), {.threads = 1});
  std::atomic<int> wrong = 0;
  {
    std::vector<std::jthread> callers;
    for (const int seed : {1, 2, 3, 4}) {
      callers.emplace_back([&, seed] {
        test::Random random(seed);
        for (int i = 0; i < 30; ++i) {
          const Tensor input =
              random.normal({1, 16, random.integer(6, 18), 20});  // More shapes than plans.
          wrong += run(model, input) == run(alone, input) ? 0 : 1;
        }
      });
    }
  }
  CHECK(wrong == 0);
}

TEST_CASE("a run that fails on any thread leaves the next one whole, wherever its tensors are") {
  const Model model(small_program(), {.threads = 3});
  const Tensor input = test::Random(1).normal({1, 16, 64, 64});
  const Tensor expected = run(Model(small_program(), {.threads = 1}), input);
  for (const int64_t at : {int64_t{0}, input.size() - 1}) {
    const Tensor flawed = input.clone();
    flawed.values<float>()[at] = NAN;
    CHECK_THROWS_AS(run(model, flawed), Error);
    CHECK(run(model, input.clone()) == expected);
  }
}

TEST_CASE("an empty batch gives an empty result") {
  const Model model(small_program());
  Shape expected = run(model, Tensor(DType::F32, {1, 16, 8, 8})).shape();
  expected[0] = 0;
  CHECK(run(model, Tensor(DType::F32, {0, 16, 8, 8})).shape() == expected);
}

TEST_CASE("wrong inputs and options are named") {
  const Model model(small_program());
  CHECK_ERROR(run(model, Tensor(DType::F32, {1, 3, 8, 8})),
              "[1,3,8,8], but the model takes [?,16,?,?]");
  CHECK_ERROR(run(model, Tensor(DType::F32, {1, 16, 0, 8})), "smaller than its 3x3 window");
  CHECK_ERROR(run(model, Tensor(DType::U8, {1, 16, 8, 8})),
              "is uint8, but the model takes float32");
  CHECK_ERROR(run(model, Tensor(DType::F32, {1, 16, 4, 4})), "smaller than its 3x3 window");
  CHECK_ERROR(model.run({}), "takes 1 inputs (x)");
  CHECK_ERROR(model.run({{Tensor(DType::F32, {1, 16, 8, 8})}}, {{Tensor(DType::F32, {1})}}),
              "do not fit the results");
  CHECK_ERROR(Model(small_program(), {.isa = "mmx"}), "no instruction set 'mmx'");
  CHECK_ERROR(Model(small_program(), {.skipped_rewrites = {"fuse"}}), "no rewrite 'fuse'");
}

TEST_CASE("without LibTorch, an op that needs it is refused at load, by name") {
  Program program = small_program();
  program.back() = {Op::Aten, {}, {8}, {{"call", "aten::erfinv($0)"}}, program[8].type};
  program.push_back({Op::Output, {}, {9}});
  CHECK_ERROR(Model(program), "needs aten::erfinv from LibTorch");
}

TEST_CASE("the arena reuses what is released, and never overlaps what is live") {
  test::Random random(1);
  ArenaLayout arena;
  std::map<int64_t, int64_t> live;
  for (int i = 0; i < 2000; ++i) {
    if (live.size() == 6) {
      const auto victim = std::next(live.begin(), random.integer(0, 5));
      arena.release(victim->first);
      live.erase(victim);
    }
    const int64_t bytes = random.integer(1, 1000);
    const int64_t offset = arena.take(bytes);
    for (const auto& [begin, end] : live) REQUIRE((offset >= end || offset + bytes <= begin));
    live[offset] = offset + bytes;
  }
  CHECK(arena.bytes() <= 12 * 1024);
}

}  // namespace
}  // namespace qatc::runtime
