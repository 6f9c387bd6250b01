#include "qatc/measure/score.h"

#include "compiler/eval/aten.h"
#include "qatc/compile.h"
#include "qatc/measure/accuracy.h"
#include "qatc/progress.h"

namespace qatc::measure {

double Scorer::operator()(const ir::Graph& graph) {
  const runtime::Model model = instantiate(graph);
  Accuracy accuracy;
  Progress progress("evaluating", data_.size());
  for (size_t index = 0; static_cast<int64_t>(index) * batch_size_ < data_.size(); ++index) {
    const auto [inputs, labels] =
        data_.batch(static_cast<int64_t>(index) * batch_size_, batch_size_);
    const Tensor scores = model.run(inputs).at(0);
    if (scores.shape().size() < 2 || scores.shape()[1] < 2) {
      fail(
          "the model's first output is {}, not scores for classes, so its accuracy is unknown. "
          "Give a metric of your own, by --ask or in Python or C++",
          to_string(scores.shape()));
    }
    data_.check_labels(scores.shape()[1]);
    if (!labels && index == answers_.size())
      answers_.push_back(eval::aten("aten::argmax($0, 1)", {scores}));
    accuracy.add(scores, labels ? *labels : answers_[index]);
    progress.advance(inputs[0].shape()[0]);
  }
  return accuracy.per_pixel() && data_.has_labels() ? accuracy.mean_iou() : accuracy.top1();
}

}  // namespace qatc::measure
