#include "compiler/frontend/program.h"
#include "passes/split_at_inputs.h"
#include "qatc/compile.h"
#include "tools/command.h"

namespace qatc::tools {
namespace {

class Split final : public Command {
 public:
  Help help() const override {
    return {"split", "Cut off the part of an int8 model that needs some of its inputs alone", {}};
  }

  void declare(const Flags& flags) override {
    flags.add("MODEL", model_, "A .qatc file").required();
    flags.add("FIRST", first_, "For that part").required();
    flags.add("SECOND", second_, "For the rest").required();
    flags.add("--fixed", fixed_, "The numbers of those inputs").list(1, 1000).required();
  }

  void run() const override {
    const auto [first, second] =
        passes::split_at_inputs(frontend::import_program(runtime::load_program(model_)), fixed_);
    save_int8(first, first_);
    save_int8(second, second_);
  }

 private:
  std::string model_, first_, second_;
  std::vector<int64_t> fixed_;
};

}  // namespace

std::unique_ptr<Command> split_command() { return std::make_unique<Split>(); }

}  // namespace qatc::tools
