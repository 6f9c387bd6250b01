#include "qatc/measure/comparison.h"

#include <llvm/ADT/STLExtras.h>

#include <cmath>

#include "compiler/eval/evaluator.h"
#include "compiler/eval/math.h"
#include "qatc/compile.h"
#include "qatc/measure/classifier.h"

namespace qatc::measure {
namespace {

using namespace math;

/// Infinity, NaN, and the like of the lowest float, with which models mask their outputs.
bool is_mask(double value) { return !(std::abs(value) < 1e30); }

/// The sums for one output, over the batches.
class Tally {
 public:
  Tally(std::string name, std::optional<Classifier> classifier)
      : name_(std::move(name)), classifier_(classifier) {}

  void add(Tensor actual, Tensor expected) {
    is_comparable_ = is_comparable_ && actual.shape() == expected.shape();
    if (!is_comparable_ || expected.size() == 0) return;
    if (expected.dtype() != DType::F32 && expected.dtype() != DType::F64) {
      integers_ += static_cast<double>(expected.size());
      equal_ += sum(equal(actual, expected)).number();
      return;
    }
    actual = actual.cast(DType::F32);
    expected = expected.cast(DType::F32);
    if (classifier_ && expected.shape()[classifier_->axis] > 1) {
      add_answers(*classifier_, actual, expected);
      if (llvm::none_of(expected.values<float>(), is_mask)) {
        actual = classifier_->without_shift(actual);
        expected = classifier_->without_shift(expected);
      }
    }
    add_noise(actual.values<float>(), expected.values<float>());
    const int64_t samples = expected.shape().empty() ? 1 : expected.shape()[0];
    const Tensor rows = expected.reshaped({samples, expected.size() / samples});
    for (int64_t i = 0; i < samples; ++i) add_signal(rows.rows(i, i + 1));
  }

  OutputCloseness result() const {
    OutputCloseness found{name_};
    if (!is_comparable_) return found;
    if (batches_ > 0) found.sqnr_db = noise_ > 0 ? 10 * std::log10(signal() / noise_) : INFINITY;
    if (integers_ > 0) found.equal = 100 * equal_ / integers_;
    if (places_ > 0) {
      found.same_answers = 100 * agreed_ / places_;
      found.divergence = divergence_ > 0 ? divergence_ / places_ : 0;
    }
    return found;
  }

  double typical_noise() const {
    return is_comparable_ && noise_ > 0 ? amplitudes_ * amplitudes_ / batches_ / signal() : 0;
  }

 private:
  void add_answers(Classifier classifier, const Tensor& actual, const Tensor& expected) {
    const int64_t axis = classifier.axis;
    const auto logs = [&](const Tensor& scores) {
      constexpr double kLeastProbability = 1e-30;
      return classifier.gives_probabilities ? log(at_least(scores, kLeastProbability))
                                            : log_softmax(scores, axis);
    };
    const int64_t places = expected.size() / expected.shape()[axis];
    places_ += static_cast<double>(places);
    agreed_ += sum(equal(argmax(actual, axis), argmax(expected, axis))).number();
    // A class that both models rule out gives 0 times NaN, and counts for nothing.
    const Array reference = logs(expected);
    divergence_ += sum_of_numbers(exp(reference) * (reference - logs(actual))).number();
  }

  void add_noise(std::span<const float> actual, std::span<const float> expected) {
    double noise = 0;
    for (size_t i = 0; i < expected.size(); ++i) {
      const double found = actual[i], right = expected[i];
      if (is_mask(right)) continue;
      noise += is_mask(found) ? INFINITY : (found - right) * (found - right);
      power_ += right * right;
    }
    noise_ += noise;
    amplitudes_ += std::sqrt(noise);
    ++batches_;
  }

  /// Half the squared distance between two samples estimates their variance. A sample of a new
  /// shape has none to be held against, so it adds its spread around its own mean.
  void add_signal(const Tensor& sample) {
    const std::span<const float> values = sample.values<float>();
    const bool has_twin = previous_.shape() == sample.shape();
    double sum = 0, squares = 0, count = 0;
    for (size_t i = 0; i < values.size(); ++i) {
      const double other = has_twin ? previous_.values<float>()[i] : 0;
      if (is_mask(values[i]) || is_mask(other)) continue;
      sum += values[i];
      squares += (values[i] - other) * (values[i] - other);
      ++count;
    }
    (has_twin ? between_ : within_) +=
        has_twin ? squares / 2 : squares - sum * sum / std::max(count, 1.0);
    ++(has_twin ? twins_ : singles_);
    previous_ = sample;
  }

  double signal() const {
    // An output may hardly depend on the samples, as anchor boxes do not.
    constexpr double kLeastShare = 0.01;
    const double spread = twins_ > 0 ? between_ / twins_ * (twins_ + singles_) : within_;
    return std::max({spread, kLeastShare * power_, 0x1p-100});
  }

  std::string name_;
  std::optional<Classifier> classifier_;
  bool is_comparable_ = true;
  double batches_ = 0, noise_ = 0, amplitudes_ = 0, power_ = 0;
  double between_ = 0, twins_ = 0, within_ = 0, singles_ = 0;
  double places_ = 0, agreed_ = 0, divergence_ = 0;
  double integers_ = 0, equal_ = 0;
  Tensor previous_;
};

}  // namespace

double OutputCloseness::margin() const {
  return std::min(sqnr_db.value_or(INFINITY) - kLeastDecibels,
                  10 * std::log10(kMostDivergence / divergence.value_or(0)));
}

std::string OutputCloseness::figures() const {
  std::vector<std::string> all;
  if (sqnr_db) all.push_back(*sqnr_db == INFINITY ? "exact" : sformat("{:.1f} dB", *sqnr_db));
  if (same_answers) all.push_back(sformat("{:.1f}% same answers", *same_answers));
  if (divergence) all.push_back(sformat("KL {:.3g}", *divergence));
  if (equal) all.push_back(sformat("{:.1f}% equal", *equal));
  return all.empty() ? "not compared: it is empty, or its shape differs" : join(all, ", ");
}

const OutputCloseness& Comparison::worst() const {
  return *std::ranges::min_element(outputs, {}, &OutputCloseness::margin);
}

Reference::Reference(const ir::Graph& folded, Batches batches)
    : folded_(folded.clone()), batches_(std::move(batches)) {
  constexpr int64_t kMostBytes = 256 << 20;
  for (int64_t bytes = 0; kept_.size() < batches_.count() && bytes < kMostBytes;) {
    kept_.push_back(run(kept_.size()));
    for (const Tensor& output : kept_.back()) bytes += output.bytes();
  }
}

std::vector<Tensor> Reference::run(size_t batch) const {
  return eval::Interpreter(folded_, batches_[batch], eval::Markers::Off).run_to(folded_.output());
}

Comparison Reference::compare(const ir::Graph& int8) const {
  std::vector<Tally> tallies;
  for (const auto& [name, classifier] : kinds_of_outputs(folded_))
    tallies.emplace_back(name, classifier);

  const runtime::Model model = instantiate(int8);
  for (size_t i = 0; i < batches_.count(); ++i) {
    for (const auto& [tally, actual, expected] :
         llvm::zip_equal(tallies, model.run(batches_[i]), i < kept_.size() ? kept_[i] : run(i)))
      tally.add(actual, expected);
  }
  Comparison found{batches_.samples()};
  for (const Tally& tally : tallies) {
    found.outputs.push_back(tally.result());
    found.typical_noise += tally.typical_noise();
  }
  return found;
}

}  // namespace qatc::measure
