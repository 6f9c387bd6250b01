// Each convolution algorithm on typical layers, on one thread and with warm caches.
//
//   GMAC             multiply-accumulates of the convolution's definition
//   percent_of_peak  the multiplications that the kernel really does, as a share of what the CPU
//                    does in a loop of nothing but the kernel's own multiply and add instructions
#include "runtime/kernels/kernels.h"

#include <benchmark/benchmark.h>

#include <iostream>
#include <random>

#include "runtime/kernels/conv.h"
#include "runtime/kernels/isa.h"
#include "runtime/kernels/peak.h"

namespace qatc::runtime {
namespace {

struct Layer {
  int64_t inputs, outputs, side, kernel, stride = 1, groups = 1;

  ConvLayer make() const {
    ConvLayer layer{{DType::I8, {outputs, inputs / groups, kernel, kernel}},
                    {DType::I32, {outputs}},
                    std::vector<float>(outputs, 1e-3F),
                    0,
                    {{kernel, kernel}, {stride, stride}, {kernel / 2, kernel / 2}},
                    groups};
    std::minstd_rand random(1);
    for (int8_t& weight : layer.weight.values<int8_t>())
      weight = static_cast<int8_t>(random() % 61 - 30);
    return layer;
  }
};

void measure(benchmark::State& state, const Layer& shape, const ConvAlgorithm* algorithm) {
  const ConvLayer layer = shape.make();
  const Tensor input(DType::U8, {1, shape.inputs, shape.side, shape.side});
  Image out = Image::of(layer.window.slide(input.shape()));
  out.channels = shape.outputs;
  WeightPool pool;
  const auto packed = algorithm->pack(layer, select_kernels(), pool);
  const Job job = packed->plan({Image::of(input.shape()), out, 1});
  const Buffer output = allocate(out.size());
  const Buffer scratch = allocate(job.scratch);
  const std::byte* inputs[] = {input.data()};
  for ([[maybe_unused]] auto iteration : state) {
    for (int64_t task = 0; task < job.tasks; ++task)
      job.run({task, inputs, output.get(), scratch.get()});
  }

  const int64_t macs = out.size() * layer.depth();
  const auto [kind, products] = job.products;
  const double peak = measured_peak(select_kernels(), kind);
  const auto rate = [](double each) {
    return benchmark::Counter(each, benchmark::Counter::kIsIterationInvariantRate);
  };
  state.counters["GMAC"] = rate(static_cast<double>(macs) / 1e9);
  state.counters["percent_of_peak"] = rate(100 * static_cast<double>(products) / peak);
}

void register_all() {
  const Kernels& kernels = select_kernels();
  if (!kernels.peak) fail("this CPU has no vector kernels");
  const double byte_peak = measured_peak(kernels, Product::PairSafeBytes);
  const double short_peak = measured_peak(kernels, Product::Shorts);
  benchmark::AddCustomContext("peak", sformat("{}: {:.1f} GMAC/s on bytes, {:.1f} on int16",
                                              kernels.isa, byte_peak / 1e9, short_peak / 1e9));

  const Layer layers[] = {
      {3, 64, 224, 7, 2},      {64, 64, 56, 3},           {128, 128, 28, 3},
      {256, 256, 14, 3},       {512, 512, 7, 3},          {96, 32, 128, 3},
      {128, 256, 28, 3, 2},    {16, 96, 112, 1},          {64, 256, 56, 1},
      {1024, 256, 14, 1},      {192, 192, 28, 3, 1, 192}, {128, 128, 56, 3, 1, 32},
      {256, 256, 28, 3, 1, 32}};
  for (const Layer& layer : layers) {
    for (const ConvAlgorithm* algorithm : algorithms_for(layer.make(), kernels)) {
      if (algorithm == &kDirectConv && layer.groups == layer.inputs) continue;
      benchmark::RegisterBenchmark(
          sformat("{0}x{0}/{1} {2}->{3} at {4} {5}", layer.kernel, layer.stride, layer.inputs,
                  layer.outputs, layer.side, algorithm->name),
          measure, layer, algorithm)
          ->Unit(benchmark::kMicrosecond);
    }
  }
}

}  // namespace
}  // namespace qatc::runtime

int main(int argc, char** argv) try {
  benchmark::Initialize(&argc, argv);
  qatc::runtime::register_all();
  benchmark::RunSpecifiedBenchmarks();
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
