#include "qatc/calibrate.h"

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

}  // namespace qatc
