#include "qatc/measure/probe.h"

#include <random>

#include "compiler/eval/evaluator.h"

namespace qatc::measure {
namespace {

bool takes(const ir::Graph& graph, std::span<const Tensor> inputs) try {
  eval::Interpreter(graph, inputs, eval::Markers::Off).run_to(graph.output());
  return true;
} catch (const Error&) {
  return false;
}

Tensor signs_for(const Tensor& output, std::mt19937_64& random) {
  if (output.dtype() != DType::F32) return {};
  double power = 0;
  for (const double value : output.values<float>())
    power += std::isfinite(value) ? value * value : 0;
  const auto size = static_cast<float>(power > 0 ? 1 / std::sqrt(power) : 0);
  Tensor signs(DType::F32, output.shape());
  for (float& sign : signs.values<float>()) sign = random() % 2 ? size : -size;
  return signs;
}

}  // namespace

Batches::Batches(const ir::Graph& graph, const data::Dataset& data, int64_t batch_size)
    : data_(data), size_(batch_size > 2 && takes(graph, data.batch(0, 2).inputs) ? 2 : batch_size) {
  // A last sample on its own is left out, because some ops treat a batch of one specially.
  for (int64_t first = 0; first == 0 || first + std::min<int64_t>(size_, 2) <= data.size();
       first += size_)
    firsts_.push_back(first);
}

int64_t Batches::samples() const {
  int64_t total = 0;
  for (const int64_t first : firsts_) total += std::min(size_, data_.size() - first);
  return total;
}

std::vector<Tensor> Batches::operator[](size_t index) const {
  return data_.batch(firsts_.at(index), size_).inputs;
}

Batches Batches::only(const std::function<bool(size_t)>& keep) const {
  Batches part = *this;
  part.firsts_.clear();
  for (size_t index = 0; index < count(); ++index) {
    if (keep(index)) part.firsts_.push_back(firsts_[index]);
  }
  return part;
}

Batches Batches::spread(int64_t samples) const {
  const size_t wanted = (samples + size_ - 1) / size_;
  return only([&](size_t index) { return index * wanted % count() < wanted; });
}

void probe(const ir::Graph& graph, std::span<const Tensor> inputs, uint64_t seed,
           const std::function<void(const ir::Node&, const eval::Derivatives&)>& visit) {
  std::mt19937_64 random(seed);
  const auto signs = [&](std::span<const Tensor> outputs) {
    std::vector<Tensor> all;
    for (const Tensor& output : outputs) all.push_back(signs_for(output, random));
    return all;
  };
  eval::differentiate(graph, inputs, signs, visit);
}

}  // namespace qatc::measure
