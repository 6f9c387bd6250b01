#include "qatc/compile.h"
#include "tools/shared_flags.h"

namespace qatc::tools {
namespace {

class Prepare final : public Command {
 public:
  Help help() const override {
    return {"prepare",
            "Make a module to calibrate or train in your own PyTorch",
            {"qatc prepare resnet18.pt2 --qat -o prepared.pt",
             "qatc prepare scripted.pt --input-shape 1,3,224,224 -o prepared.pt"}};
  }

  void declare(const Flags& flags) override {
    flags.add("MODEL", model_, "A TorchScript file, or a torch.export archive").required();
    flags.add("-o,--output", output_, "A TorchScript file").value_name("FILE.pt").required();
    flags.add("--qat", qat_, "For quantization-aware training, not calibration");
    shapes_.declare(flags);
    quantization_.declare(flags);
  }

  void run() const override {
    check_output(output_, ".pt", {model_});
    const QConfigMapping config = quantization_.mapping();
    warn_of_unused_effort(config);
    const frontend::ModelFile file = frontend::load_model(model_);
    prepare(file.module, shapes_.example(input_specs(file)), config,
            qat_ ? Purpose::Training : Purpose::Calibration)
        .save(output_);
    print(sformat("wrote {}; {}, save it, and run `qatc convert`\n", output_,
                  qat_ ? "train it" : "run some batches through it"));
  }

 private:
  std::string model_;
  std::string output_;
  bool qat_ = false;
  ShapeFlags shapes_;
  QuantizationFlags quantization_;
};

}  // namespace

std::unique_ptr<Command> prepare_command() { return std::make_unique<Prepare>(); }

}  // namespace qatc::tools
