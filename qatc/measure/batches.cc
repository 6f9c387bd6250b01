#include "qatc/measure/batches.h"

#include <llvm/ADT/STLExtras.h>

#include "compiler/eval/evaluator.h"
#include "compiler/eval/tensors.h"

namespace qatc::measure {
namespace {

/// Inputs that do not agree on their first extent count as one sample.
int64_t samples_in(std::span<const Tensor> inputs) {
  const auto extent = [](const Tensor& input) {
    return input.shape().empty() ? 1 : input.shape()[0];
  };
  return llvm::all_equal(llvm::map_range(inputs, extent)) ? extent(inputs[0]) : 1;
}

}  // namespace

Batches::Batches(const data::Dataset& data)
    : name_(data.name()),
      read_([data](Span span) { return data.batch(span.first, span.size).inputs; }),
      axes_(data.sample_axes()) {
  for (int64_t first = 0; first < data.size(); first += data.batch_size())
    spans_.push_back({first, std::min(data.batch_size(), data.size() - first)});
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

Tensor Batches::sample_in(const Tensor& value, size_t input, int64_t sample, int64_t count) const {
  const std::optional<int64_t> axis = axes_.empty() ? 0 : axes_.at(input);
  if (!axis || count == 1) return value;
  return axis == 0 ? value.rows(sample, sample + 1) : eval::take(value, *axis, {sample});
}

Batches Batches::smallest_for(const ir::Graph& graph) const {
  const Span largest = std::ranges::max(spans_, {}, &Span::size);
  const auto run = [&](const Ints& pair) {
    return eval::Interpreter(graph, read_({largest.first + pair[0], 2}), eval::Markers::Off)
        .run_to(graph.output());
  };
  try {
    if (largest.size < 4 || !data::keeps_samples_apart(data::find_output_axes(run, 3, 2)))
      return *this;
  } catch (const Error&) {
    return *this;
  }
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
