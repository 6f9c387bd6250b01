#include "qatc/calibrate.h"

#include <cmath>

#include "compiler/support/log.h"
#include "qatc/progress.h"

namespace qatc {

void calibrate(const eval::ScriptModule& prepared, const data::Dataset& data, int64_t batch_size) {
  Progress progress("calibrating", data.size());
  for (int64_t first = 0; first < data.size(); first += batch_size) {
    const data::Batch batch = data.batch(first, batch_size);
    at_place(
        sformat("the model fails on a batch of the shape {}", to_string(batch.inputs[0].shape())),
        [&] { prepared.forward(batch.inputs); });
    progress.advance(batch.inputs[0].shape()[0]);
  }
}

void compare_with_traced(const data::Dataset& data, std::span<const Tensor> traced) {
  const std::vector<Tensor> sample = data.batch(0, 1).inputs;
  for (size_t i = 0; i < std::min(sample.size(), traced.size()); ++i) {
    if (sample[i].dtype() != DType::F32 || traced[i].dtype() != DType::F32 || traced[i].size() == 0)
      continue;
    const auto [low, high] = std::ranges::minmax(sample[i].values<float>());
    const auto [traced_low, traced_high] = std::ranges::minmax(traced[i].values<float>());
    const float reach = std::max(-traced_low, traced_high);
    if (reach == 0 || std::max(-low, high) < 20 * reach) continue;
    log_warning(sformat(
        "{} has values from {:.3g} to {:.3g}, but the model was traced with {:.3g} to {:.3g}. "
        "If these are raw pixels, normalize them with --preprocess, or --mean and --std",
        data.name(), low, high, traced_low, traced_high));
  }
}

}  // namespace qatc
