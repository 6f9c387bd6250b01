// A convolution that skips the inputs which are zero. Whether that is faster depends on the values,
// so it is no ConvAlgorithm: it stands beside one, reads that one's weights, and each run chooses.
#pragma once

#include "runtime/kernels/conv.h"

namespace qatc::runtime {

bool can_run_sparse(const ConvLayer& layer, const Kernels& kernels);

/// The share of nonzero inputs up to which it should be faster than `dense`. Nothing if it cannot
/// run the layer, or if real inputs seldom have so many zeros.
std::optional<double> break_even_density(const ConvLayer& layer, const ConvProblem& problem,
                                         const ConvAlgorithm& dense, const Kernels& kernels);

/// The job's products are those of an input without zeros. It reads none of `layer`'s weights.
Job plan_sparse(const ConvLayer& layer, const WeightWords& weights, const ConvProblem& problem,
                const Kernels& kernels);

/// Runs `sparse` if a sample of the input, which has `input_bytes`, has at most this `density`, and
/// `dense` otherwise.
Job sparse_up_to(double density, Job sparse, Job dense, int64_t input_bytes,
                 const Kernels& kernels);

}  // namespace qatc::runtime
