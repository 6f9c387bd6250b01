#include "compiler/frontend/file_kind.h"
#include "compiler/frontend/program.h"
#include "compiler/support/log.h"
#include "qatc/compile.h"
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
  }

  void run() const override {
    output_.check(model_);
    if (frontend::is_qatc_file(model_)) {
      const runtime::Program program = runtime::load_program(model_);
      return output_.write(at_place(model_, [&] { return frontend::import_program(program); }),
                           model_, std::nullopt);
    }
    const eval::ScriptModule prepared = frontend::load_model(model_).module;
    output_.write(at_place(model_, [&] { return convert(prepared); }), model_, std::nullopt);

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
  OutputFlags output_;
};

}  // namespace

std::unique_ptr<Command> convert_command() { return std::make_unique<Convert>(); }

}  // namespace qatc::tools
