#include "qatc/report/json.h"

#include <nlohmann/json.hpp>

namespace qatc::report {

std::string to_json(const Report& report, const Findings& findings) {
  using Json = nlohmann::ordered_json;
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
  for (const measure::Harm& harm : findings.sensitivity.layers) {
    json["layers"].push_back({{"op", op_name(*harm.layer)},
                              {"module", harm.layer->source().module()},
                              {"sqnr_db", decibels(harm.total())},
                              {"input_sqnr_db", decibels(harm.from_inputs)},
                              {"weight_sqnr_db", decibels(harm.from_weights)}});
  }
  for (const tuning::Step& step : findings.steps) {
    json["steps"].push_back({{"name", step.name},
                             {"kept", step.kept()},
                             {"before_db", decibels(step.before)},
                             {"after_db", decibels(step.after.value_or(step.before))}});
  }
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace qatc::report
