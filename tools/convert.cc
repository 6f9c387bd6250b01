#include "compiler/frontend/file_kind.h"
#include "compiler/frontend/prepared.h"
#include "compiler/frontend/program.h"
#include "compiler/support/log.h"
#include "passes/correct_bias.h"
#include "tools/output.h"
#include "tools/shared_flags.h"

namespace qatc::tools {
namespace {

class Convert final : public Command {
 public:
  Help help() const override {
    return {"convert",
            "Turn a calibrated or trained module into an int8 model",
            {"qatc convert trained.pt -o model.qatc", "qatc convert trained.pt -o for_pytorch.pt"}};
  }

  void declare(const Flags& flags) override {
    flags
        .add("PREPARED", model_,
             "A file from `qatc prepare` or `qatc train`, or a .qatc file to export")
        .required();
    output_.declare(flags);
    flags.add("--val", validation_, "Samples to measure accuracy and rank layers on")
        .value_name("DATA");
    batch_.declare(flags);
    images_.declare(flags);
  }

  void run() const override {
    output_.check({model_, validation_});
    if (frontend::is_qatc_file(model_)) {
      if (!validation_.empty())
        throw UsageError("--val needs the prepared model; `qatc eval` measures a .qatc file");
      const runtime::Program program = runtime::load_program(model_);
      const ir::Graph int8 = at_place(model_, [&] { return frontend::import_program(program); });
      return output_.write({.model = model_, .int8 = int8});
    }

    const eval::ScriptModule prepared = frontend::load_model(model_).module;
    const ir::Graph folded =
        at_place(model_, [&] { return fold(frontend::import_prepared(prepared)); });
    tuning::Tuned tuned{folded.clone(), folded.clone()};
    at_place(model_, [&] { passes::correct_bias(tuned.fitted); });
    const ir::Graph int8 = at_place(model_, [&] { return lower(tuned.fitted.clone()); });
    Conversion conversion{model_, int8, &folded, &tuned};
    std::optional<measure::Batches> batches;
    if (!validation_.empty()) {
      const Runner model(instantiate(int8), input_specs(int8));
      const data::Dataset& data = conversion.validation.emplace(
          data::Dataset::open(validation_, model.as_consumer(batch_.size()), images_.preprocess()));
      conversion.batches = &batches.emplace(measure::Batches(data).smallest_for(folded));
      conversion.look = mixed_precision::check(tuned.exact, tuned.fitted, int8,
                                               {folded, batches->spread(kSamplesCompared)});
    }
    output_.write(conversion);

    const Switches switches = Switches::of(prepared);
    const auto when = [](bool before) { return before ? "frozen already" : "frozen now"; };
    print(sformat("ranges {}, after {} batches\n", when(!switches.observer_enabled),
                  switches.batches));
    if (switches.purpose != Purpose::Training) return;
    print(sformat("batch norm statistics {}\n", when(switches.bn_frozen)));
    if (!switches.fake_quant_enabled)
      log_warning("fake quantization is off in this file, so it may have trained without rounding");
  }

 private:
  std::string model_;
  std::string validation_;
  BatchFlag batch_;
  OutputFlags output_;
  ImageFlags images_;
};

}  // namespace

std::unique_ptr<Command> convert_command() { return std::make_unique<Convert>(); }

}  // namespace qatc::tools
