#include "qatc/measure/score.h"

#include "compiler/eval/math.h"
#include "qatc/compile.h"
#include "qatc/measure/accuracy.h"

namespace qatc::measure {

double Scorer::operator()(const ir::Graph& graph) {
  const runtime::Model model = instantiate(graph);
  Accuracy accuracy;
  size_t index = 0;
  evaluate_batches(data_, [&](const data::Batch& batch) {
    const auto& [inputs, labels] = batch;
    const Tensor scores = model.run(inputs).at(0);
    if (scores.shape().size() < 2 || scores.shape()[1] < 2) {
      fail(
          "the model's first output is {}, not scores for classes, so its accuracy is unknown. "
          "Give a metric of your own, by --ask or in Python or C++",
          to_string(scores.shape()));
    }
    data_.check_labels(scores.shape()[1]);
    if (!labels && index == answers_.size()) answers_.push_back(math::argmax(scores, 1));
    accuracy.add(scores, labels ? *labels : answers_[index]);
    ++index;
  });
  return accuracy.per_pixel() && data_.has_labels() ? accuracy.mean_iou() : accuracy.top1();
}

}  // namespace qatc::measure
