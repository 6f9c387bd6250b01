#include "passes/precision_assignment.h"

#include <nlohmann/json.hpp>

#include "compiler/backend/sites.h"
#include "compiler/frontend/prepared.h"
#include "compiler/frontend/torchscript.h"
#include "passes/keep_wide_values.h"
#include "qatc/compile.h"
#include "tools/shared_flags.h"

namespace qatc::tools {
namespace {

using Json = nlohmann::json;

class Sites final : public Command {
 public:
  Help help() const override {
    return {"sites", "Print the prepared graph of an archive, with its observers and sites", {}};
  }

  void declare(const Flags& flags) override {
    flags.add("MODEL", model_, "An archive whose calls are numbered").required();
    flags.add("--qat", qat_, "For quantization-aware training, not calibration");
    flags.add("--spare-rules", spare_rules_, "A rule may match no layer");
    flags.add("--also", shapes_, "A JSON file with other sets of shapes that it must take")
        .required();
    quantization_.declare(flags);
  }

  void run() const override {
    const QConfigMapping config = quantization_.mapping();
    warn_of_unused_effort(config);
    std::optional<frontend::Recording> recording;
    try {
      recording = record();
    } catch (const frontend::Refused& refused) {
      return answer({{"refused", join(refused.causes, "\n")}, {"for_sizes", false}});
    } catch (const Error& error) {
      return answer({{"refused", error.what()}, {"for_sizes", true}});
    }
    ir::Graph graph = backend::graph_for_sites(*recording);
    Json used = Json::array();
    for (const auto& [number, rule] : llvm::enumerate(config.rules())) {
      if (passes::is_in_use(rule, graph)) used.push_back(number);
    }
    passes::prepare_pipeline(spare_rules_ ? passes::rules_in_use(config, graph) : config,
                             qat_ ? Purpose::Training : Purpose::Calibration)
        .run(graph);
    Json found = backend::to_sites(*recording, graph);
    found["graph"] = frontend::to_text(graph);
    found["used_rules"] = used;
    found["has_wide_values"] = llvm::any_of(graph, passes::holds_wide_values);
    found["layers"] = llvm::count_if(
        graph, [](const ir::Node& node) { return node.has(&attrs::WeightScheme::bits); });
    answer(found);
  }

 private:
  frontend::Recording record() const {
    const frontend::ModelFile file = frontend::load_model(model_);
    const auto at = [&](const std::vector<Shape>& shapes) {
      return frontend::record_torchscript(file.module, {blank_inputs(input_specs(file), shapes)},
                                          {});
    };
    for (const Json& shapes : Json::parse(as_text(read_file(shapes_))).get<std::vector<Json>>())
      at(shapes.get<std::vector<Shape>>());
    return at({});
  }

  static void answer(const Json& value) {
    print(value.dump(-1, ' ', true, Json::error_handler_t::replace));
  }

  std::string model_;
  bool qat_ = false;
  bool spare_rules_ = false;
  std::string shapes_;
  QuantizationFlags quantization_;
};

}  // namespace

std::unique_ptr<Command> sites_command() { return std::make_unique<Sites>(); }

}  // namespace qatc::tools
