#include <nlohmann/json.hpp>

#include "compiler/backend/prepared_module.h"
#include "compiler/frontend/prepared.h"
#include "qatc/compile.h"
#include "qatc/data/npz_writer.h"
#include "tools/shared_flags.h"

namespace qatc::tools {
namespace {

using Json = nlohmann::json;

class Unpack final : public Command {
 public:
  Help help() const override {
    return {"unpack", "Print a prepared file's graph and methods, and write out its state", {}};
  }

  void declare(const Flags& flags) override {
    flags.add("PREPARED", model_, "A prepared file").required();
    flags.add("-o,--output", output_, "An .npz file with each tensor once").required();
  }

  void run() const override {
    const eval::ScriptModule module = frontend::load_model(model_).module;
    const ir::Graph graph = frontend::import_prepared(module);
    const bool training = Switches::of(module).purpose == Purpose::Training;
    data::NpzWriter writer;
    Json entries = Json::array();
    std::map<std::pair<const std::byte*, Shape>, std::string> arrays;
    const std::vector<eval::StateEntry> state = module.state();
    for (const auto& [name, value, is_parameter, requires_grad] : state) {
      const auto [array, is_new] =
          arrays.try_emplace({value.data(), value.shape()}, std::to_string(arrays.size()));
      if (is_new) writer.add(array->second, value);
      entries.push_back({name, array->second, is_parameter, requires_grad});
    }
    writer.save(output_);
    print(Json{{"graph", frontend::to_text(graph)},
               {"methods", backend::prepared_methods(graph, training)},
               {"state", entries},
               {"for_training", training},
               {"training", module.is_training()}}
              .dump());
  }

 private:
  std::string model_, output_;
};

}  // namespace

std::unique_ptr<Command> unpack_command() { return std::make_unique<Unpack>(); }

}  // namespace qatc::tools
