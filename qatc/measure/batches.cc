#include "qatc/measure/batches.h"

#include <llvm/ADT/STLExtras.h>

#include "compiler/eval/evaluator.h"
#include "qatc/measure/accuracy.h"

namespace qatc::measure {
namespace {

/// Inputs that do not agree on their first extent count as one sample.
int64_t samples_in(std::span<const Tensor> inputs) {
  const auto extent = [](const Tensor& input) {
    return input.shape().empty() ? 1 : input.shape()[0];
  };
  return llvm::all_equal(llvm::map_range(inputs, extent)) ? extent(inputs[0]) : 1;
}

/// `few` are the first samples of `more`.
bool runs_samples_apart(const ir::Graph& graph, std::span<const Tensor> few,
                        std::span<const Tensor> more) try {
  const auto run = [&](std::span<const Tensor> inputs) {
    return eval::Interpreter(graph, inputs, eval::Markers::Off).run_to(graph.output());
  };
  constexpr double kSameDecibels = 50;
  Closeness closeness;
  std::vector<Tensor> alone, together;
  for (const auto& [own, all] : llvm::zip_equal(run(few), run(more))) {
    if (own.dtype() != DType::F32 || all.shape().empty() || all.shape()[0] != samples_in(more))
      continue;
    const Tensor same = all.rows(0, samples_in(few));
    if (own.shape() != same.shape()) continue;
    alone.push_back(own);
    together.push_back(same);
  }
  closeness.add(alone, together);
  return !(closeness.sqnr() < kSameDecibels);
} catch (const Error&) {
  return false;
}

}  // namespace

Batches::Batches(const data::Dataset& data, int64_t batch_size)
    : name_(data.name()),
      read_([data](Span span) { return data.batch(span.first, span.size).inputs; }) {
  for (int64_t first = 0; first < data.size(); first += batch_size)
    spans_.push_back({first, std::min(batch_size, data.size() - first)});
}

Batches::Batches(std::string name, std::vector<Given> batches) : name_(std::move(name)) {
  QATC_ASSERT(!batches.empty() && std::ranges::is_sorted(batches, {}, &Given::first));
  for (const auto& [first, inputs] : batches) spans_.push_back({first, samples_in(inputs)});
  read_ = [batches = std::move(batches)](Span span) {
    auto [first, inputs] = *--std::ranges::upper_bound(batches, span.first, {}, &Given::first);
    if (span.size == samples_in(inputs)) return inputs;
    for (Tensor& input : inputs)
      input = input.rows(span.first - first, span.first - first + span.size);
    return inputs;
  };
}

int64_t Batches::samples() const {
  int64_t total = 0;
  for (const Span span : spans_) total += span.size;
  return total;
}

Batches Batches::smallest_for(const ir::Graph& graph) const {
  const auto [start, largest] = std::ranges::max(spans_, {}, &Span::size);
  if (largest < 4 || !runs_samples_apart(graph, read_({start, 2}), read_({start, 3}))) return *this;
  // No sample goes on its own, because some ops treat a batch of one specially.
  Batches pairs = *this;
  pairs.spans_.clear();
  for (const auto [first, size] : spans_) {
    for (int64_t done = 0; done + 1 < size; done += 2)
      pairs.spans_.push_back({first + done, size - done == 3 ? 3 : 2});
  }
  return pairs;
}

Batches Batches::only(const std::function<bool(size_t)>& keep) const {
  Batches part = *this;
  part.spans_.clear();
  for (size_t index = 0; index < count(); ++index) {
    if (keep(index)) part.spans_.push_back(spans_[index]);
  }
  return part;
}

Batches Batches::spread(int64_t samples) const {
  const auto wanted =
      static_cast<size_t>(ceil_div(samples * static_cast<int64_t>(count()), this->samples()));
  return only([&](size_t index) { return index * wanted % count() < wanted; });
}

}  // namespace qatc::measure
