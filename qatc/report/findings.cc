#include "qatc/report/findings.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

#include "compiler/backend/int8_module.h"
#include "compiler/support/names.h"
#include "qatc/compile.h"
#include "qatc/report/report.h"

namespace qatc::report {
namespace {

std::string shell_word(const std::string& text) {
  if (llvm::all_of(text, [](char c) { return llvm::isAlnum(c) || c == '.' || c == '_'; }))
    return text;
  return "'" + llvm::join(llvm::split(text, '\''), "'\\''") + "'";
}

std::string summary_of(measure::Comparison comparison) {
  constexpr size_t kListed = 5;
  auto& outputs = comparison.outputs;
  if (outputs.size() > kListed)
    std::ranges::stable_sort(outputs, {}, &measure::OutputCloseness::margin);
  std::string text = sformat("close  to float, on {} samples\n", comparison.samples);
  for (const measure::OutputCloseness& output : llvm::ArrayRef(outputs).take_front(kListed))
    text += sformat("  {}: {}\n", output.name, output.figures());
  if (outputs.size() > kListed)
    text += sformat("  and {} closer ones, which --report lists\n", outputs.size() - kListed);
  return text;
}

}  // namespace

std::string_view cause_of(const measure::LayerNoise& noise) {
  return noise.is_mostly_from_weights() ? "its weights" : "its input";
}

void Findings::time(const ir::Graph* in_float, const ir::Graph& int8) {
  constexpr double kSeconds = 0.5;
  const std::vector<data::InputSpec> specs = input_specs(int8);
  const Runner ours(instantiate(int8), specs);
  const std::vector<Tensor> inputs = blank_inputs(specs, smallest_shapes(int8, *ours.int8()));
  measure::fill_with_noise(inputs);
  int8_latency = measure::benchmark(ours, inputs, kSeconds, false);
  if (!in_float) return;

  const Runner theirs(backend::to_int8_module(*in_float), specs);
  float_latency = measure::benchmark(theirs, inputs, kSeconds, false);
}

void Findings::evaluate(const ir::Graph& in_float, const ir::Graph& int8,
                        const data::Dataset& data) {
  const Runner theirs(backend::to_int8_module(in_float), input_specs(int8));
  evaluation = measure::evaluate(Runner(instantiate(int8), input_specs(int8)), &theirs, data);
}

std::string Findings::advice() const {
  const measure::LayerNoise& worst = sensitivity.layers.at(0);
  const std::string module = worst.layer->source().module();
  std::vector<std::string> flags;
  if (steps.empty()) flags.emplace_back("--effort high");
  if (worst.is_mostly_from_weights() && !worst.layer->get(&attrs::WeightScheme::per_channel))
    flags.emplace_back("leaving out --per-tensor-weights");
  flags.push_back(module.empty() ? "--max-drop POINTS --val DATA"
                                 : "--keep-float " + shell_word(literal_pattern(module)));
  return join(flags, ", or ");
}

std::string Findings::summary() const {
  const auto has_noise = [](const measure::LayerNoise& noise) { return noise.total() > 0; };
  std::string text = look ? summary_of(look->comparison) : "";
  if (llvm::none_of(sensitivity.layers, has_noise)) return text;
  text += "worst  layers, by the signal to noise that each alone leaves\n";
  for (const measure::LayerNoise& noise :
       llvm::ArrayRef(sensitivity.layers).take_front(3).take_while(has_noise))
    text += sformat("  {:5.1f} dB  {}: mostly {}\n", measure::decibels(noise.total()),
                    noise.layer->describe(), cause_of(noise));
  return text + sformat("  if accuracy falls short, try {}\n", advice());
}

}  // namespace qatc::report
