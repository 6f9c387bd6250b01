#include "qatc/calibrate.h"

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

void warn_of_raw_pixels(const data::Dataset& data) {
  const Tensor sample = data.batch(0, 1).inputs[0];
  if (sample.dtype() != DType::F32 || sample.shape().size() != 4) return;
  const auto [low, high] = std::ranges::minmax(sample.values<float>());
  if (low < 0 || high < 32 || high > 255) return;
  log_warning(
      sformat("{} has values from {:g} to {:g}, like raw pixels. Unless the model takes those, "
              "store them as "
              "uint8 and give --preprocess, or --mean and --std",
              data.name(), low, high));
}

}  // namespace qatc
