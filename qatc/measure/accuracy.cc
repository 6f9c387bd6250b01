#include "qatc/measure/accuracy.h"

#include <cmath>

#include "qatc/progress.h"

namespace qatc::measure {
namespace {

/// Scores [samples, classes, ...], as one vector of classes for each place.
class Scores {
 public:
  explicit Scores(const Tensor& scores)
      : tensor_(scores.cast(DType::F32)),
        values_(tensor_.values<float>()),
        classes_(scores.shape()[1]),
        inner_(element_count(std::span(scores.shape()).subspan(2))) {}

  int64_t places() const { return tensor_.size() / classes_; }
  float at(int64_t place, int64_t c) const {
    return values_[(place / inner_ * classes_ + c) * inner_ + place % inner_];
  }

  int64_t best(int64_t place) const {
    int64_t best = 0;
    for (int64_t c = 1; c < classes_; ++c) best = at(place, c) > at(place, best) ? c : best;
    return best;
  }

  /// How many classes come before `label`. A tie goes to the lower class, and NaN never wins.
  int64_t rank(int64_t place, int64_t label) const {
    const float own = at(place, label);
    int64_t ahead = std::isnan(own) ? 5 : 0;
    for (int64_t c = 0; c < classes_; ++c)
      ahead += at(place, c) > own || (at(place, c) == own && c < label) ? 1 : 0;
    return ahead;
  }

 private:
  Tensor tensor_;
  std::span<float> values_;
  int64_t classes_, inner_;
};

bool is_ignored(int64_t label, const Shape& scores) {
  return scores.size() > 2 && label == data::kIgnoredLabel && scores[1] <= data::kIgnoredLabel;
}

}  // namespace

void require_labels_fit(const Shape& scores, const Tensor& labels) {
  Shape places = scores;
  if (places.size() >= 2) places.erase(places.begin() + 1);
  if (scores.size() < 2 || places != labels.shape()) {
    fail(
        "the labels are {}, but the model's first output {} needs {}: one class number for each "
        "place",
        to_string(labels.shape()), to_string(scores), to_string(places));
  }
  for (const int64_t label : labels.values<int64_t>()) {
    if ((label < 0 || label >= scores[1]) && !is_ignored(label, scores)) {
      fail("the data has the label {}, but the model's classes are 0 to {}", label, scores[1] - 1);
    }
  }
}

void Accuracy::add(const Tensor& scores, const Tensor& labels) {
  require_labels_fit(scores.shape(), labels);
  per_pixel_ = scores.shape().size() > 2;
  classes_.resize(scores.shape()[1]);
  const Scores view(scores);
  for (int64_t place = 0; place < view.places(); ++place) {
    const int64_t label = labels.values<int64_t>()[place];
    if (is_ignored(label, scores.shape())) continue;
    const int64_t rank = view.rank(place, label);
    ++count_;
    top1_ += rank == 0 ? 1 : 0;
    top5_ += rank < 5 ? 1 : 0;
    ++classes_[label].either;
    ++(rank == 0 ? classes_[label].both : classes_[view.best(place)].either);
  }
}

double Accuracy::mean_iou() const {
  double sum = 0;
  double present = 0;
  for (const auto [both, either] : classes_) {
    if (either == 0) continue;
    sum += static_cast<double>(both) / static_cast<double>(either);
    ++present;
  }
  return present > 0 ? 100 * sum / present : 0;
}

void Closeness::add(std::span<const Tensor> outputs, std::span<const Tensor> reference) {
  if (shapes_of(outputs) != shapes_of(reference)) {
    const auto shape = [](const Tensor& tensor) { return to_string(tensor.shape()); };
    fail("the models cannot be compared: one gives {}, the other {}", join(outputs, ", ", shape),
         join(reference, ", ", shape));
  }
  outputs_.resize(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Tensor actual = outputs[i].cast(DType::F32);
    const Tensor expected = reference[i].cast(DType::F32);
    auto value = actual.values<float>().begin();
    for (const double wanted : expected.values<float>()) {
      const double error = *value++ - wanted;
      outputs_[i].signal += wanted * wanted;
      outputs_[i].noise += error * error;
    }
  }
  if (outputs.empty() || outputs[0].shape().size() < 2 || outputs[0].shape()[1] < 2) return;
  const Scores ours(outputs[0]);
  const Scores theirs(reference[0]);
  places_ += ours.places();
  for (int64_t place = 0; place < ours.places(); ++place)
    agreed_ += ours.best(place) == theirs.best(place) ? 1 : 0;
}

std::optional<double> Closeness::agreement() const {
  if (places_ == 0) return std::nullopt;
  return 100.0 * static_cast<double>(agreed_) / static_cast<double>(places_);
}

double Closeness::sqnr() const {
  double worst = INFINITY;
  for (const auto [signal, noise] : outputs_) {
    if (std::isnan(noise)) return NAN;
    if (noise > 0) worst = std::min(worst, 10 * std::log10(signal / noise));
  }
  return worst;
}

double Closeness::noise() const {
  double total = 0;
  for (const auto [signal, noise] : outputs_) total += signal > 0 ? noise / signal : noise;
  return total;
}

void evaluate_batches(const data::Dataset& data,
                      const std::function<void(const data::Batch&)>& visit) {
  Progress progress("evaluating", data.size());
  for (int64_t first = 0; first < data.size(); first += data.batch_size()) {
    visit(data.batch(first, data.batch_size()));
    progress.advance(std::min(data.batch_size(), data.size() - first));
  }
}

Evaluation evaluate(const Runner& model, const Runner* reference, const data::Dataset& data) {
  if (!data.has_labels() && !reference) {
    fail(
        "{} has no labels. Add an array named 'labels' or a subfolder for each class, or compare "
        "with "
        "another model by --against",
        data.name());
  }
  Accuracy accuracy;
  Accuracy reference_accuracy;
  Closeness closeness;
  evaluate_batches(data, [&](const data::Batch& batch) {
    const auto& [inputs, labels] = batch;
    const std::vector<Tensor> outputs = model.run(inputs, data.input_names());
    if (outputs.empty()) fail("the model returns no tensor");
    if (outputs[0].shape().size() > 1) data.check_labels(outputs[0].shape()[1]);
    if (labels) accuracy.add(outputs[0], *labels);
    if (reference) {
      const std::vector<Tensor> expected = reference->run(inputs, data.input_names());
      closeness.add(outputs, expected);
      if (labels) reference_accuracy.add(expected[0], *labels);
    }
  });
  Evaluation result{data.size()};
  if (data.has_labels()) result.accuracy = accuracy;
  if (data.has_labels() && reference) result.reference_accuracy = reference_accuracy;
  if (reference) result.closeness = closeness;
  return result;
}

}  // namespace qatc::measure
