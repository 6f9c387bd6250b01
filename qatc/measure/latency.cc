#include "qatc/measure/latency.h"

#include <chrono>
#include <numeric>
#include <random>

namespace qatc::measure {
namespace {

/// The seconds that each call took, sorted.
std::vector<double> time_calls(double seconds, const std::function<void()>& call) {
  using Clock = std::chrono::steady_clock;
  constexpr size_t kLeastRuns = 5;
  std::vector<double> times;
  const auto end = Clock::now() + std::chrono::duration<double>(seconds);
  while (Clock::now() < end || times.size() < kLeastRuns) {
    const auto start = Clock::now();
    call();
    times.push_back(std::chrono::duration<double>(Clock::now() - start).count());
  }
  std::ranges::sort(times);
  return times;
}

std::vector<runtime::Layer> median_profile(const runtime::Model& model,
                                           std::span<const Tensor> inputs, double seconds) {
  std::vector<runtime::Layer> layers;
  std::vector<std::vector<double>> times;
  time_calls(seconds, [&] {
    layers = model.profile(inputs);
    times.resize(layers.size());
    for (size_t i = 0; i < layers.size(); ++i) times[i].push_back(layers[i].seconds);
  });
  for (size_t i = 0; i < layers.size(); ++i) {
    std::ranges::sort(times[i]);
    layers[i].seconds = times[i][times[i].size() / 2];
  }
  return layers;
}

}  // namespace

void fill_with_noise(std::span<const Tensor> inputs) {
  std::mt19937 random(0);
  std::normal_distribution<float> noise;
  for (const Tensor& input : inputs) {
    if (input.dtype() == DType::F32)
      std::ranges::generate(input.values<float>(), [&] { return noise(random); });
  }
}

Latency benchmark(const Runner& model, std::span<const Tensor> inputs, double seconds, bool profile,
                  std::span<const std::string> names) {
  const runtime::Model* int8 = model.int8();
  const std::vector<Tensor> outputs = model.run(inputs, names);
  const auto call = [&] { int8 ? int8->run(inputs, outputs) : void(model.run(inputs, names)); };
  for (int i = 0; i < 3; ++i) call();
  const std::vector<double> times = time_calls(seconds, call);

  Latency latency{
      .median_ms = 1e3 * times[times.size() / 2],
      .mean_ms = 1e3 * std::reduce(times.begin(), times.end()) / static_cast<double>(times.size()),
      .min_ms = 1e3 * times.front(),
      .p90_ms = 1e3 * times[times.size() * 9 / 10],
      .runs = std::ssize(times),
      .threads = model.threads(),
      .engine = std::string(int8 ? int8->isa() : "libtorch"),
      .shapes = shapes_of(inputs)};
  if (profile && int8) latency.layers = median_profile(*int8, inputs, seconds);
  return latency;
}

}  // namespace qatc::measure
