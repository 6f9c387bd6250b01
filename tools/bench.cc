#include "qatc/measure/latency.h"
#include "tools/shared_flags.h"

namespace qatc::tools {
namespace {

class Bench final : public Command {
 public:
  Help help() const override {
    return {"bench",
            "Measure latency, from float input to float output",
            {"qatc bench resnet18.qatc --input-shape 1,3,224,224 --threads 1 --profile",
             "qatc bench resnet18.qatc --input photos/ --preprocess imagenet"}};
  }

  void declare(const Flags& flags) override {
    flags.add("MODEL", model_, "A .qatc or .pt file").required();
    flags.add("--input", data_, "Time its first samples, and not noise")
        .value_name("DATA")
        .excludes(shapes_.declare(flags));
    flags.add("--batch-size", batch_size_, "Replaces the number of samples in every input")
        .within(1, 1e6);
    flags.add("--seconds", seconds_, "How long to measure").within(0, 3600);
    flags.add("--profile", profile_, "For .qatc: the time of each layer too");
    flags.add("--json", json_, "Print JSON");
    engine_.declare(flags);
    images_.declare(flags);
  }

  void run() const override {
    const Runner model = engine_.open(model_);
    if (profile_ && !model.int8()) throw UsageError("--profile is for .qatc files");
    const frontend::Example example = data_.empty() ? noise_for(model) : samples_for(model);
    const auto latency =
        measure::benchmark(model, example.inputs, seconds_, profile_, example.names);
    print(json_ ? to_json(latency) : to_text(latency));
  }

 private:
  frontend::Example noise_for(const Runner& model) const {
    auto [inputs, names, sample_axes] = shapes_.example(model.inputs());
    for (const auto [input, axis] : llvm::zip_equal(inputs, sample_axes)) {
      Shape shape = input.shape();
      if (batch_size_ && axis >= 0 && axis < std::ssize(shape)) shape[axis] = batch_size_;
      input = Tensor(input.dtype(), shape);
    }
    measure::fill_with_noise(inputs);
    return {inputs, names};
  }

  frontend::Example samples_for(const Runner& model) const {
    const int64_t count = batch_size_ ? batch_size_ : model.inputs().at(0).fixed_batch.value_or(1);
    const auto data = data::Dataset::open(data_, model.as_consumer(count), images_.preprocess());
    return {data.batch(0, data.batch_size()).inputs, data.input_names()};
  }

  std::string model_, data_;
  int64_t batch_size_ = 0;
  double seconds_ = 2;
  bool profile_ = false, json_ = false;
  ShapeFlags shapes_;
  EngineFlags engine_;
  ImageFlags images_;
};

}  // namespace

std::unique_ptr<Command> bench_command() { return std::make_unique<Bench>(); }

}  // namespace qatc::tools
