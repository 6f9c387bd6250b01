#include "qatc/config_file.h"
#include "tools/shared_flags.h"

namespace qatc::tools {
namespace {

class Settings final : public Command {
 public:
  Help help() const override {
    return {"settings", "Check a config file, and print it plainly", {}};
  }
  void declare(const Flags& flags) override { quantization_.declare(flags); }
  void run() const override { print(config_text(quantization_.mapping())); }

 private:
  QuantizationFlags quantization_;
};

}  // namespace

std::unique_ptr<Command> settings_command() { return std::make_unique<Settings>(); }

}  // namespace qatc::tools
