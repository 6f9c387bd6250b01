#include "qatc/measure/score.h"

#include "compiler/eval/math.h"
#include "qatc/compile.h"
#include "qatc/measure/accuracy.h"
#include "qatc/progress.h"

namespace qatc::measure {

double Scorer::operator()(const ir::Graph& graph) {
  const runtime::Model model = instantiate(graph);
  Accuracy accuracy;
  Progress progress("evaluating", data_.size());
  const int64_t step = data_.batch_size();
  for (int64_t first = 0; first < data_.size(); first += step) {
    const auto index = static_cast<size_t>(first / step);
    const auto [inputs, labels] = data_.batch(first, step);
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
    progress.advance(std::min(step, data_.size() - first));
  }
  return accuracy.per_pixel() && data_.has_labels() ? accuracy.mean_iou() : accuracy.top1();
}

}  // namespace qatc::measure
