#include "qatc/measure/probe.h"

#include <random>

#include "qatc/measure/classifier.h"

namespace qatc::measure {
namespace {

Tensor signs_for(const Tensor& output, const std::optional<Classifier>& classifier,
                 std::mt19937_64& random) {
  if (output.dtype() != DType::F32) return {};
  double power = 0;
  const auto meant = [&](const Tensor& x) { return classifier ? classifier->without_shift(x) : x; };
  const bool is_finite =
      llvm::all_of(output.values<float>(), [](float x) { return std::isfinite(x); });
  for (const Tensor signal = is_finite ? meant(output) : output;
       const double value : signal.values<float>())
    power += std::isfinite(value) ? value * value : 0;
  const auto size = static_cast<float>(power > 0 ? 1 / std::sqrt(power) : 0);
  Tensor signs(DType::F32, output.shape());
  for (float& sign : signs.values<float>()) sign = random() % 2 ? size : -size;
  return meant(signs);
}

}  // namespace

void probe(const ir::Graph& graph, std::span<const Tensor> inputs, uint64_t seed,
           const std::function<void(const ir::Node&, const eval::Derivatives&)>& visit) {
  std::mt19937_64 random(seed);
  const auto signs = [&](std::span<const Tensor> outputs) {
    std::vector<Tensor> all;
    for (const auto& [output, kind] : llvm::zip_equal(outputs, kinds_of_outputs(graph)))
      all.push_back(signs_for(output, kind.classifier, random));
    return all;
  };
  eval::differentiate(graph, inputs, signs, visit);
}

}  // namespace qatc::measure
