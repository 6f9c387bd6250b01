// Sound programs with a field or two changed. Under the sanitizers, this shows that the runtime
// refuses a program or runs it, and never leaves its own memory.

#include <llvm/ADT/StringExtras.h>

#include <set>

#include "compiler/backend/program.h"
#include "compiler/ir/text.h"
#include "tests/fuzz/exercise.h"
#include "tests/support/catch.h"
#include "tests/support/random.h"

namespace qatc::test {
namespace {

using runtime::Instruction;
using runtime::Program;

std::vector<Program> seeds() {
  const Tensor text = read_file("tests/fuzz/seeds.ir");
  std::vector<Program> programs;
  for (const llvm::StringRef graph : llvm::split(as_text(text), "\n\n"))
    programs.push_back(backend::to_program(ir::parse(graph)));
  return programs;
}

class Vandal {
 public:
  explicit Vandal(const std::vector<Program>& programs) : programs_(programs) {}

  Program next() {
    Program program = any(programs_);
    for (int64_t changes = random_.integer(1, 3); changes > 0; --changes) damage(program);
    // A type that promises nothing lets more programs reach their kernels.
    for (Instruction& instruction : program) {
      if (instruction.op != ir::Op::Constant && instruction.op != ir::Op::Input)
        std::ranges::fill(instruction.type.shape, kDynamic);
    }
    return program;
  }

 private:
  template <class Range>
  auto any(Range& range) -> decltype(*range.begin()) {
    return *std::next(range.begin(), random_.integer(0, std::ranges::distance(range) - 1));
  }

  int64_t number() {
    if (random_.chance(0.85F)) return random_.integer(-2, 9);
    return random_.pick<int64_t>(
        {INT64_MIN, INT64_MAX, INT32_MAX, int64_t{1} << 32, 1 << 20, -(1 << 20), 100});
  }

  void change(Ints& values) {
    if (values.empty() || random_.chance(0.2F))
      return values.resize(random_.integer(0, 5), random_.integer(0, 3));
    any(values) = number();
  }

  void change(Attribute& value) {
    if (auto* integer = std::get_if<int64_t>(&value)) *integer = number();
    if (auto* integers = std::get_if<Ints>(&value)) change(*integers);
    if (auto* real = std::get_if<double>(&value))
      *real = random_.pick<double>({0, -1, 0.01, 3.3, 1e30, 1e300, INFINITY, NAN});
    if (auto* tensor = std::get_if<Tensor>(&value)) {
      Shape shape = tensor->shape();
      change(shape);
      for (int64_t& extent : shape) extent = std::clamp<int64_t>(extent, 0, 9);
      *tensor = Tensor(tensor->dtype(), shape);
    }
  }

  void damage(Program& program) {
    const int64_t index = random_.integer(0, std::ssize(program) - 1);
    Instruction& victim = program[index];
    const Instruction& donor = any(any(programs_));
    const auto earlier = static_cast<int32_t>(random_.integer(-1, index - 1));
    switch (random_.integer(0, 9)) {
      case 0:
        victim.op = donor.op;
        victim.quantized = donor.quantized;
        for (const auto& [name, value] : donor.attributes) victim.attributes.set(name, value);
        return;
      case 1:
        return victim.operands.resize(random_.integer(0, 4), earlier);
      case 2:
      case 3:
        if (!victim.operands.empty()) any(victim.operands) = earlier;
        return;
      case 4:
        victim.type = {donor.type.dtype, victim.type.shape, donor.type.quantization};
        return;
      case 5:
        return change(victim.type.shape);
      default:
        if (victim.attributes.empty()) return;
        auto [name, value] = any(victim.attributes);
        change(value);
        if (victim.op == ir::Op::Constant)
          victim.type.shape =
              std::holds_alternative<Tensor>(value) ? std::get<Tensor>(value).shape() : Shape();
        victim.attributes.set(name, value);
    }
  }

  const std::vector<Program>& programs_;
  Random random_{1};
};

TEST_CASE("the seeds run, and have every op that a .qatc file can") {
  std::set<std::string> seen = {"aten",    "batch_norm", "conv2d_bn", "detach",
                                "dropout", "fake_quant", "linear_bn", "observe"};
  for (const Program& program : seeds()) {
    INFO(program[program.size() - 2].name());
    CHECK(exercise(program));
    for (const Instruction& instruction : program)
      seen.emplace(ir::definition(instruction.op).name);
  }
  for (const ir::OpDef& def : ops::op_table()) {
    INFO(def.name);
    CHECK(seen.contains(std::string(def.name)));
  }
}

TEST_CASE("a damaged program is refused, or runs within its own memory") {
  constexpr int kPrograms = 60'000;
  const std::vector<Program> programs = seeds();
  Vandal vandal(programs);
  const char* vector =
      __builtin_cpu_supports("x86-64-v3") ? "avx2" : "";  // The one that is instrumented.
  int ran = 0;
  for (int i = 0; i < kPrograms; ++i)
    ran += exercise(vandal.next(), i % 4 == 0 ? "scalar" : vector) ? 1 : 0;
  CHECK(ran > kPrograms / 10);
  CHECK(ran < kPrograms * 9 / 10);
}

}  // namespace
}  // namespace qatc::test
