#include "qatc/training/train.h"

#include "compiler/eval/aten.h"
#include "compiler/frontend/prepared.h"
#include "qatc/check_data.h"
#include "qatc/compile.h"
#include "qatc/quantizer.h"
#include "tools/shared_flags.h"

namespace qatc::tools {
namespace {

class Train final : public Command {
 public:
  Help help() const override {
    return {"train",
            "Quantization-aware training, from a float or a prepared model",
            {"qatc train net.pt --data train.npz --val test.npz --epochs 2 --weight-bits 4 "
             "--activation-bits 4 -o trained.pt",
             "qatc train resnet18.pt2 --data cifar-100-python --val cifar-100-python --preprocess "
             "imagenet --flip "
             "--epochs 3 -o trained.pt"}};
  }

  void declare(const Flags& flags) override {
    flags.add("MODEL", model_, "A TorchScript file, float or from `qatc prepare --qat`").required();
    flags.add("--data", data_, "Inputs with class or per-pixel labels")
        .value_name("DATA")
        .required();
    flags.add("--val", validation_, "For the int8 model after each epoch").value_name("DATA");
    flags.add("--epochs", epochs_, "Passes over the data").within(1, 1e6).required();
    flags.add("-o,--output", output_, "The trained file, for `qatc convert`")
        .value_name("FILE.pt")
        .required();
    flags.add("--resume", resume_, "Go on from the checkpoint beside the output");
    flags.add("--device", device_, "cpu, cuda, cuda:1, ...");
    flags.add("--threads", threads_, "Default: one for each CPU core").within(1, 1024);
    declare_recipe(flags.group("TRAINING"));
    quantization_.declare(flags);
    images_.declare(flags);
  }

  void run() const override {
    check_output(output_, ".pt", {model_, data_, validation_});
    eval::set_libtorch_threads(static_cast<int>(threads_));
    const QConfigMapping config = quantization_.mapping();
    warn_of_unused_effort(config);
    const frontend::ModelFile file = frontend::load_model(model_);
    const bool is_prepared = frontend::is_prepared(file.module);
    if (is_prepared && quantization_.any_given()) {
      throw UsageError(
          sformat("{} is prepared already; give the quantization flags to `qatc prepare`", model_));
    }
    const auto open = [&](const std::string& path, data::Split split) {
      return data::Dataset::open(path, consumer_of(file, recipe_.batch_size), images_.preprocess(),
                                 split);
    };
    training::Setup setup{.data = open(data_, data::Split::Train),
                          .recipe = recipe(),
                          .device = device_,
                          .output = output_,
                          .resume = resume_};
    if (!validation_.empty()) setup.validation = open(validation_, data::Split::Test);
    const eval::ScriptModule start =
        is_prepared ? file.module
                    : prepare(file.module, setup.data.example(), config, Purpose::Training);
    warn_of_unlikely_data(frontend::import_prepared(start), setup.data);
    setup.prepare = [&] { return start.copy_to_cpu(); };
    training::train(setup, [](const std::string& line) { print(line + "\n"); });
    print(sformat("wrote {}; `qatc convert` makes the int8 model of it\n", output_));
  }

 private:
  void declare_recipe(const Flags& flags) {
    flags.add("--batch-size", recipe_.batch_size, "Samples at a time").within(1, 1e6);
    flags.add("--optimizer", optimizer_, "SGD has a momentum of 0.9").one_of({"adam", "sgd"});
    flags
        .add("--lr", recipe_.learning_rate,
             "Default: 1e-4 for Adam and 2e-3 for SGD; ten times that below 8 bits or with "
             "--float-epochs")
        .within(0, 1e30);
    flags
        .add("--schedule", schedule_, "step divides the rate by 10 at a half and at three quarters")
        .one_of({"cosine", "step", "constant"});
    flags.add("--weight-decay", recipe_.weight_decay, "Default: none").within(0, 1);
    flags.add("--flip", recipe_.flip, "Mirror half of the images");
    flags.add("--random-crop", recipe_.shift, "Pad by this many pixels, and crop at random")
        .within(0, 4096);
    flags
        .add("--float-epochs", recipe_.float_epochs,
             "Warm an untrained model up: the first epochs round nothing")
        .within(0, 1e6);
    flags
        .add("--distill", recipe_.distill,
             "The share of the loss that follows the float model; 1 needs no labels")
        .within(0, 1);
    flags.add("--freeze-bn-after", recipe_.freeze_bn_after, "Default: 75% of the way")
        .value_name("EPOCH")
        .within(0, 1e6);
    flags.add("--freeze-observers-after", recipe_.freeze_observers_after, "Default: 90% of the way")
        .value_name("EPOCH")
        .within(0, 1e6);
    flags.add("--seed", seed_, "For shuffling, augmentation and dropout").within(0, 1e18);
  }

  training::Recipe recipe() const {
    using training::Schedule;
    training::Recipe recipe = recipe_;
    recipe.epochs = epochs_;
    recipe.seed = seed_;
    recipe.optimizer = optimizer_ == "adam" ? training::Optimizer::Adam : training::Optimizer::Sgd;
    recipe.schedule = schedule_ == "cosine"
                          ? Schedule::Cosine
                          : (schedule_ == "step" ? Schedule::Step : Schedule::Constant);
    return recipe;
  }

  std::string model_, data_, validation_, output_;
  std::string device_ = "cpu", optimizer_ = "adam", schedule_ = "cosine";
  int64_t epochs_ = 0, threads_ = 0, seed_ = 0;
  bool resume_ = false;
  training::Recipe recipe_;
  QuantizationFlags quantization_;
  ImageFlags images_;
};

}  // namespace

std::unique_ptr<Command> train_command() { return std::make_unique<Train>(); }

}  // namespace qatc::tools
