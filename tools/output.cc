#include "tools/output.h"

#include "qatc/report/json.h"
#include "qatc/report/page.h"
#include "tools/shared_flags.h"

namespace qatc::tools {
namespace {

/// The summary must not make a quick conversion slow.
constexpr int64_t kSamplesForSummary = 4;
constexpr int64_t kSamplesForPage = 32;

report::Findings study(const Conversion& conversion, bool for_page) {
  const auto& [model, int8, original, tuned, batches, look, samples, validation] = conversion;
  report::Findings findings{.look = look};
  if (tuned) findings.steps = tuned->steps;
  if (tuned && batches) {
    const bool is_thorough = for_page || !findings.steps.empty();
    findings.sensitivity = measure::Sensitivity::of(
        tuned->exact, tuned->fitted,
        batches->spread(is_thorough ? kSamplesForPage : kSamplesForSummary));
  }
  if (!for_page && !validation) return findings;

  const std::optional<ir::Graph> in_float =
      original ? std::optional(without_rounding(*original)) : std::nullopt;
  if (for_page) findings.time(in_float ? &*in_float : nullptr, int8);
  if (in_float && validation) findings.evaluate(*in_float, int8, *validation);
  return findings;
}

int64_t bytes_of(const Path& path) {
  return static_cast<int64_t>(std::filesystem::file_size(path));
}

}  // namespace

void print_for_python(const mixed_precision::LastLook& look) {
  if (prints_json_lines()) print(report::to_json(look), "closeness");
}

void OutputFlags::declare(const Flags& flags) {
  flags
      .add("-o,--output", output_,
           ".qatc for qatc's runtime, .pt for stock PyTorch, .onnx, or .npz for the integers")
      .value_name("FILE")
      .required();
  flags
      .add("--report", report_,
           "A .html page that shows where accuracy went, or .json for programs")
      .value_name("FILE");
  flags.add("--standalone", standalone_, "Refuse a model that would need LibTorch to run");
  flags.add("--dynamic-size", dynamic_size_,
            "For .onnx: leave height and width free, where the model allows");
}

void OutputFlags::check(std::initializer_list<Path> inputs) const {
  if (!has_backend(output_))
    throw UsageError(sformat("the name of {} must end in .qatc, .pt, .onnx or .npz", output_));
  check_output(output_, Path(output_).extension().string(), inputs);
  if (report_.empty()) return;
  if (!wants_page() && !report_.ends_with(".json"))
    throw UsageError(sformat("the name of {} must end in .json or .html", report_));
  check_output(report_, Path(report_).extension().string(), inputs);
}

void OutputFlags::write(const Conversion& conversion) const {
  auto report = report::Report::of(conversion.int8);
  if (standalone_) report.require_standalone();
  save_int8(conversion.int8, output_, dynamic_size_);

  report.source_bytes = bytes_of(conversion.model);
  report.output_bytes = bytes_of(output_);
  report.calibration_samples = conversion.calibration_samples;
  print(sformat("wrote  {}{}\n", output_,
                report.calibration_samples
                    ? sformat(", calibrated on {} samples", *report.calibration_samples)
                    : ""),
        "wrote");
  print(report.summary());

  const report::Findings findings = study(conversion, wants_page());
  const std::string title =
      sformat("{} → {}", conversion.model.filename().string(), Path(output_).filename().string());
  if (!report_.empty())
    write_file(report_, wants_page() ? report::to_page(title, conversion.int8, report, findings)
                                     : report::to_json(report, findings));
  print(findings.summary());
  if (findings.look) print_for_python(*findings.look);
  if (conversion.validation && findings.evaluation) print(measure::to_text(*findings.evaluation));
}

}  // namespace qatc::tools
