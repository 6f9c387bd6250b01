#include "runtime/kernels/recurrent.h"

#include "tests/runtime/kernels/tester.h"

namespace qatc::runtime {
namespace {

using ops::Cell;
using test::Random;

std::vector<PackedMatrix> random_matrices(int64_t count, const Shape& shape, bool is_float,
                                          const Kernels& kernels, Random& random) {
  const int64_t largest = random.pick({63, 127});  // Pair-safe, or not.
  std::vector<PackedMatrix> matrices;
  WeightPool pool;
  for (int64_t i = 0; i < count; ++i) {
    const Tensor weight = is_float ? random.normal(shape, 0.2F)
                                   : random.integers(DType::I8, shape, -largest, largest);
    const Tensor scales =
        is_float ? random.uniform({shape[0]}, 1, 1) : random.uniform({shape[0]}, 0.001F, 0.004F);
    matrices.emplace_back(weight, scales.values<float>(), kernels, pool);
  }
  return matrices;
}

TEST_CASE("a recurrent layer has the reference's bits, however its work is shared") {
  check_all([](const Kernels& kernels, Random& random, int64_t units) {
    const Cell cell =
        random.pick({Cell::Lstm, Cell::Lstm, Cell::Gru, Cell::RnnTanh, Cell::RnnRelu});
    const bool is_float = random.chance(0.2F);
    const bool projects = cell == Cell::Lstm && units > 1 && random.chance(0.5F);
    const int64_t outputs = projects ? random.integer(1, units - 1) : units;
    const int64_t inputs = random.integer(1, 20);
    // Small layers try more steps or samples than a task takes at a time.
    const int64_t steps = units == 3 ? 150 : random.integer(1, 4);
    const int64_t batch = units == 4 ? 150 : random.pick({1, 2, 7});
    const int64_t gates = ops::gates_of(cell);
    const auto input = random_matrices(gates, {units, inputs}, is_float, kernels, random);
    const auto hidden = random_matrices(gates, {units, outputs}, is_float, kernels, random);
    const auto projection = random_matrices(1, {outputs, units}, is_float, kernels, random);
    const auto input_bias = PackedMatrix::padded(random.normal({gates * units}).values<float>());
    const auto hidden_bias = PackedMatrix::padded(random.normal({gates * units}).values<float>());
    const Job job = plan_recurrent(
        {cell, {input, input_bias}, {hidden, hidden_bias}, projects ? projection.data() : nullptr},
        kernels, steps, batch, kernels.gemm ? 5 : 1);
    return run_job(job,
                   {fenced(random.normal({steps, batch, inputs})),
                    fenced(random.normal({batch, outputs})), fenced(random.normal({batch, units}))},
                   batch * ((steps + 1) * outputs + (cell == Cell::Lstm ? units : 0)));
  });
}

}  // namespace
}  // namespace qatc::runtime
