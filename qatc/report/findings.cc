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

std::string_view cause_of(const measure::Harm& harm) {
  return harm.from_weights > harm.from_inputs ? "its weights" : "its input";
}

void Findings::compare(const ir::Graph* in_float, const ir::Graph& int8,
                       const data::Dataset* data) {
  constexpr double kSeconds = 0.5;
  const std::vector<data::InputSpec> specs = input_specs(int8);
  const Runner ours(instantiate(int8), specs);
  const std::vector<Tensor> inputs = blank_inputs(specs, smallest_shapes(int8, *ours.int8()));
  int8_latency = measure::benchmark(ours, inputs, kSeconds, false);
  if (!in_float) return;

  const Runner theirs(backend::to_int8_module(*in_float), specs);
  float_latency = measure::benchmark(theirs, inputs, kSeconds, false);
  if (data) evaluation = measure::evaluate(ours, &theirs, *data);
}

std::string Findings::advice() const {
  const measure::Harm& worst = sensitivity.layers.at(0);
  const std::string module = worst.layer->source().module();
  std::vector<std::string> flags;
  if (steps.empty()) flags.emplace_back("--effort high");
  if (worst.from_weights > worst.from_inputs &&
      !worst.layer->get(&attrs::WeightScheme::per_channel))
    flags.emplace_back("leaving out --per-tensor-weights");
  flags.push_back(module.empty() ? "--max-drop POINTS --val DATA"
                                 : "--keep-float " + shell_word(literal_pattern(module)));
  return join(flags, ", or ");
}

std::string Findings::summary() const {
  const auto harms = [](const measure::Harm& harm) { return harm.total() > 0; };
  std::string text = look ? summary_of(look->comparison) : "";
  if (llvm::none_of(sensitivity.layers, harms)) return text;
  text += "worst  layers, by the signal to noise that each alone leaves\n";
  for (const measure::Harm& harm :
       llvm::ArrayRef(sensitivity.layers).take_front(3).take_while(harms))
    text += sformat("  {:5.1f} dB  {}: mostly {}\n", measure::decibels(harm.total()),
                    harm.layer->describe(), cause_of(harm));
  return text + sformat("  if accuracy falls short, try {}\n", advice());
}

}  // namespace qatc::report
