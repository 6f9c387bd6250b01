#include "qatc/report/json.h"

#include <nlohmann/json.hpp>

namespace qatc::report {
namespace {

using Json = nlohmann::ordered_json;

std::string dump(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

/// JSON has no infinity. Float32 is exact to about 140 dB.
double bounded(double decibels) { return std::clamp(decibels, -200.0, 200.0); }

Json to_object(const mixed_precision::LastLook& look) {
  Json json = {
      {"samples", look.comparison.samples}, {"outputs", Json::array()}, {"repairs", look.repairs}};
  for (const auto& [name, sqnr_db, same_answers, divergence, equal] : look.comparison.outputs) {
    Json& output = json["outputs"].emplace_back(Json{{"name", name}});
    if (sqnr_db) output["sqnr_db"] = bounded(*sqnr_db);
    if (same_answers) output["same_answers"] = *same_answers;
    if (divergence) output["kl"] = *divergence;
    if (equal) output["equal"] = *equal;
  }
  return json;
}

}  // namespace

std::string to_json(const mixed_precision::LastLook& look) { return dump(to_object(look)); }

std::string to_json(const Report& report, const Findings& findings) {
  using measure::decibels;
  Json json = {{"int8_mac_fraction", report.int8_mac_fraction()},
               {"macs", report.macs},
               {"int8_macs", report.int8_macs},
               {"source_bytes", report.source_bytes},
               {"output_bytes", report.output_bytes},
               {"standalone", std::ranges::none_of(report.float_nodes, &FloatNode::needs_libtorch)},
               {"outputs", report.outputs},
               {"int8_ops", report.int8_ops},
               {"float_nodes", Json::array()}};
  if (report.calibration_samples) json["calibration_samples"] = *report.calibration_samples;
  for (const auto& [op, source, needs_libtorch, reason] : report.float_nodes) {
    json["float_nodes"].push_back({{"op", op},
                                   {"module", source.module()},
                                   {"line", source.line},
                                   {"kernel", needs_libtorch ? "libtorch" : "float"},
                                   {"reason", reason}});
  }
  if (findings.look) json["closeness"] = to_object(*findings.look);
  for (const measure::LayerNoise& noise : findings.sensitivity.layers) {
    json["layers"].push_back({{"op", op_name(*noise.layer)},
                              {"module", noise.layer->source().module()},
                              {"sqnr_db", decibels(noise.total())},
                              {"input_sqnr_db", decibels(noise.from_inputs)},
                              {"weight_sqnr_db", decibels(noise.from_weights)}});
  }
  for (const tuning::Step& step : findings.steps) {
    json["steps"].push_back({{"name", step.name},
                             {"kept", step.kept()},
                             {"before_db", decibels(step.before)},
                             {"after_db", decibels(step.after.value_or(step.before))}});
  }
  return dump(json);
}

}  // namespace qatc::report
