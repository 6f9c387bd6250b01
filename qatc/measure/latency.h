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

/// Runs the model for about `seconds`, on noise of the shapes of `inputs`, which it overwrites.
/// A `profile` takes as long again, and needs a model on qatc's runtime.
Latency benchmark(const Runner& model, std::span<const Tensor> inputs, double seconds,
                  bool profile);

std::string to_text(const Latency& latency);
std::string to_json(const Latency& latency);

}  // namespace qatc::measure
