#include "qatc/measure/accuracy.h"
#include "tools/shared_flags.h"

namespace qatc::tools {
namespace {

class Eval final : public Command {
 public:
  Help help() const override {
    return {"eval",
            "Measure accuracy, and closeness to another model",
            {"qatc eval resnet18.qatc --data photos/eval --preprocess imagenet --against "
             "resnet18.pt2"}};
  }

  void declare(const Flags& flags) override {
    flags.add("MODEL", model_, "A .qatc or .pt file").required();
    flags.add("--data", data_, "Samples; they need labels unless there is --against")
        .value_name("DATA")
        .required();
    flags.add("--against", against_, "Usually the float model: adds agreement and SQNR")
        .value_name("MODEL");
    flags.add("--json", json_, "Print JSON");
    batch_.declare(flags);
    engine_.declare(flags);
    images_.declare(flags);
  }

  void run() const override {
    const Runner model = engine_.open(model_);
    std::optional<Runner> reference;
    if (!against_.empty()) reference = engine_.open(against_, /*is_subject=*/false);
    const auto data =
        data::Dataset::open(data_, model.as_consumer(batch_.size()), images_.preprocess());
    const auto result = measure::evaluate(model, reference ? &*reference : nullptr, data);
    print(json_ ? to_json(result) : to_text(result));
  }

 private:
  std::string model_, data_, against_;
  bool json_ = false;
  BatchFlag batch_;
  EngineFlags engine_;
  ImageFlags images_;
};

}  // namespace

std::unique_ptr<Command> eval_command() { return std::make_unique<Eval>(); }

}  // namespace qatc::tools
