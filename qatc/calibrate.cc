#include "qatc/calibrate.h"

#include "qatc/progress.h"

namespace qatc {

void calibrate(const eval::ScriptModule& prepared, const measure::Batches& data) {
  Progress progress("calibrating", data.samples());
  for (size_t i = 0; i < data.count(); ++i) {
    const std::vector<Tensor> inputs = data[i];
    at_place(sformat("the model fails on a batch of the shape {}", to_string(inputs[0].shape())),
             [&] { prepared.forward(inputs); });
    progress.advance(data.size_of(i));
  }
}

}  // namespace qatc
