// The kernel tester holds every instruction set to the bits of the scalar reference.
#pragma once

#include <functional>

#include "runtime/kernels/isa.h"
#include "runtime/kernels/job.h"
#include "tests/support/catch.h"
#include "tests/support/random.h"

namespace qatc::runtime {

/// The vector kernels that this program can run. It says which it skips, and fails if that is all.
std::vector<const Kernels*> kernels_under_test();

/// A copy that acts as on AMD's cores, or as on Intel's, whoever made this CPU.
inline Kernels with_spare_adders(Kernels kernels, bool has_them) {
  kernels.has_spare_adders = has_them;
  return kernels;
}

/// A copy of a tensor that ends at a page which may not be touched, so that a kernel which strays
/// past its buffer crashes even without a sanitizer.
Tensor fenced(const Tensor& tensor);

/// One seeded case, which makes the same inputs for whichever kernels it is given.
using KernelCase = std::function<Tensor(const Kernels&, test::Random&, int64_t length)>;

/// Tries every length up to two of the widest vectors and a bit.
inline void check_all(const KernelCase& each) {
  for (const Kernels* kernels : kernels_under_test()) {
    for (int64_t length = 1; length < 140; ++length) {
      INFO(kernels->isa << ", length " << length);
      test::Random first(length);
      test::Random second(length);
      REQUIRE(each(*kernels, first, length) == each(scalar_kernels(), second, length));
    }
  }
}

inline Tensor blank(DType dtype, int64_t count) { return fenced(Tensor(dtype, {count})); }
inline uint8_t* u8(const Tensor& tensor) { return tensor.values<uint8_t>().data(); }
inline float* f32(const Tensor& tensor) { return tensor.values<float>().data(); }

/// Runs a job that gives `outputs` floats, with nothing useful in its memory.
inline Tensor run_job(const Job& job, const std::vector<Tensor>& inputs, int64_t outputs) {
  Tensor out = blank(DType::F32, outputs);
  const Tensor scratch = blank(DType::U8, round_up(job.scratch, kCacheLine));
  const Tensor shared = blank(DType::U8, round_up(job.shared, kCacheLine));
  for (const Tensor& memory : {scratch, shared}) std::ranges::fill(memory.values<uint8_t>(), 0xFF);
  std::vector<const std::byte*> pointers;
  pointers.reserve(inputs.size());
  for (const Tensor& input : inputs) pointers.push_back(input.data());
  for (int64_t wave = 0; wave < job.waves; ++wave) {
    for (int64_t task = 0; task < job.tasks; ++task)
      job.run({task, pointers.data(), out.data(), scratch.data(), wave, shared.data()});
  }
  // Which NaN an operation gives is the CPU's choice.
  for (float& value : out.values<float>()) value = std::isnan(value) ? NAN : value;
  return out;
}

inline OutputStage random_stage(test::Random& random) {
  const auto top = static_cast<int32_t>(random.pick({255, 255, 255, 15, 3}));
  const auto zero_point = static_cast<int32_t>(random.integer(0, top));
  return {zero_point, random.chance(0.3F) ? zero_point : 0, top};
}

inline Table random_table(test::Random& random) {
  Table table;
  for (uint8_t& entry : table) entry = static_cast<uint8_t>(random.integer(0, 255));
  return table;
}

/// SiLU on a range whose negative part is at most 1.5 times as long as its positive part.
inline Table silu_table(test::Random& random) {
  const float high = random.real(1, 40);
  const Quantization from = choose_quantization({-high * random.real(0.1F, 1.5F), high}, 8);
  const Quantization to = choose_quantization({-0.28F, high}, 8);
  Table table;
  for (size_t q = 0; q < table.size(); ++q) {
    const float x = centred(static_cast<uint8_t>(q), from.zero_point) * from.scale();
    table[q] = output_stage(to).narrow(x / (1 + std::exp(-x)) / to.scale());
  }
  return table;
}

}  // namespace qatc::runtime
