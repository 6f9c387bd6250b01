#pragma once

#include "qatc/runner.h"

namespace qatc::measure {

/// Times from float input to float output, after a warm-up.
struct Latency {
  double median_ms = 0, mean_ms = 0, min_ms = 0, p90_ms = 0;
  int64_t runs = 0;
  int threads = 0;
  std::string engine;  ///< The instruction set, or "libtorch".
  std::vector<Shape> shapes;
  std::vector<runtime::Layer> layers;  ///< With their median times, if asked for.
};

/// Overwrites the floats among `inputs`. Zeros would not do: some kernels skip them.
void fill_with_noise(std::span<const Tensor> inputs);

/// Runs the model for about `seconds`. A `profile` takes as long again, and needs a model on qatc's
/// runtime. `names` are as for Runner::run.
Latency benchmark(const Runner& model, std::span<const Tensor> inputs, double seconds, bool profile,
                  std::span<const std::string> names = {});

std::string to_text(const Latency& latency);
std::string to_json(const Latency& latency);

}  // namespace qatc::measure
