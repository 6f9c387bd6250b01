#include "tools/bound_flags.h"

#include <llvm/ADT/StringRef.h>

#include <iostream>

#include "qatc/config_file.h"
#include "qatc/measure/score.h"
#include "tools/shared_flags.h"

namespace qatc::tools {
namespace {

double ask_for_score(const ir::Graph& graph, const Path& file) {
  save_int8(graph, file);
  print(sformat("score? {}\n", file.string()), "question");
  std::string line;
  double score = 0;
  if (!std::getline(std::cin, line) || llvm::StringRef(line).trim().getAsDouble(score))
    fail("--ask needs a number on stdin for each model, and got '{}'", line.substr(0, 60));
  return score;
}

}  // namespace

void BoundFlags::declare(const Flags& all) {
  const Flags flags = all.group("A BOUND ON ACCURACY");
  flags
      .add("--max-drop", max_drop_,
           "Keep the cheapest layers in float that it takes to lose no more on --val")
      .value_name("POINTS")
      .within(0, 1e30);
  flags
      .add("--ask", asked_file_,
           "Score by stdin, not --val: each try is written here, and announced on stdout")
      .value_name("FILE.qatc");
  flags
      .add("--write-config", config_,
           "The settings that give this model (with --max-drop: OUT's stem, .config.json)")
      .value_name("FILE.json");
}

std::optional<Path> BoundFlags::config_path(const OutputFlags& output) const {
  if (!config_.empty()) return config_;
  return max_drop_ ? std::optional(Path(output.output()).replace_extension(".config.json"))
                   : std::nullopt;
}

void BoundFlags::check(const OutputFlags& output, bool has_validation,
                       std::initializer_list<Path> inputs) const {
  if (max_drop_ && !has_validation && asked_file_.empty())
    throw UsageError("--max-drop needs --val DATA to measure the drop on");
  if (!max_drop_ && !asked_file_.empty()) throw UsageError("--ask is for --max-drop");
  const auto require_apart = [](const Path& a, const Path& b) {
    if (!b.empty() && std::filesystem::absolute(a).lexically_normal() ==
                          std::filesystem::absolute(b).lexically_normal())
      throw UsageError(
          sformat("{} is named for two files; choose another name for one", a.string()));
  };
  if (!asked_file_.empty()) {
    check_output(asked_file_, ".qatc", inputs);
    require_apart(asked_file_, output.output());
  }
  if (const auto path = config_path(output)) {
    check_output(*path, ".json", inputs);
    require_apart(*path, output.report());
  }
}

std::optional<mixed_precision::Outcome> BoundFlags::search(
    Quantizer& quantizer, const QConfigMapping& config,
    const std::optional<data::Dataset>& validation) const {
  if (!max_drop_) return std::nullopt;
  mixed_precision::Metric metric = [&](const ir::Graph& graph) {
    return ask_for_score(graph, asked_file_);
  };
  if (asked_file_.empty() && validation) metric = measure::Scorer(*validation);
  return mixed_precision::meet_bound(quantizer, config, *max_drop_, metric);
}

void BoundFlags::write(const OutputFlags& output, const QConfigMapping& given,
                       const std::optional<mixed_precision::Outcome>& outcome) const {
  if (outcome) {
    const auto added = std::span(outcome->config.rules()).subspan(given.rules().size());
    print(sformat("bound  met: {:.5g} -> {:.5g}, with {} more in float\n", outcome->float_score,
                  outcome->score, added.empty() ? "nothing" : "these"));
    for (const auto& [module, op, config] : added)
      print(sformat("  {}\n", describe({{module}}, op)));
  }
  if (const auto path = config_path(output)) {
    write_file(*path, config_text(outcome ? outcome->config : given));
    print(sformat("wrote  {}, for --config\n", path->string()), "wrote");
  }
}

}  // namespace qatc::tools
