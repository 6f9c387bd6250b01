#include "compiler/frontend/prepared.h"
#include "tools/bound_flags.h"
#include "tools/shared_flags.h"

namespace qatc::tools {
namespace {

class Quantize final : public Command {
 public:
  Help help() const override {
    return {
        "quantize",
        "Prepare, calibrate and convert a float model in one step",
        {"qatc quantize resnet18.pt2 --calib photos/ --preprocess imagenet -o resnet18.qatc",
         "qatc quantize net.pt --calib samples.npz --effort high --report report.html -o net.qatc",
         "qatc quantize net.pt --calib samples.npz --max-drop 0.5 --val test.npz -o net.qatc"}};
  }

  void declare(const Flags& flags) override {
    flags.add("MODEL", model_, "A TorchScript file, or a torch.export archive").required();
    flags.add("--calib", data_, "Typical inputs; a hundred or so will do")
        .value_name("DATA")
        .required();
    flags.add("--val", validation_, "Other samples, to measure accuracy on").value_name("DATA");
    output_.declare(flags);
    flags.add("--calib-samples", samples_, "Use this many, evenly spaced (default: all)")
        .within(1, 1e12);
    flags
        .add("--effort", effort_,
             "low only finds ranges. normal (default) fits biases and rounding too. high tries "
             "every step, and takes minutes")
        .one_of({"low", "normal", "high"});
    batch_.declare(flags);
    bound_.declare(flags);
    quantization_.declare(flags);
    images_.declare(flags);
  }

  void run() const override {
    const std::initializer_list<Path> inputs = {model_, data_, validation_,
                                                quantization_.config_file()};
    output_.check(inputs);
    bound_.check(output_, !validation_.empty(), inputs);
    // Those who ask for the integers have hardware in mind, which takes fixed scales.
    QConfigMapping config = quantization_.mapping(
        output_.output().ends_with(".npz") ? Activations::Static : Activations::Default);
    if (!effort_.empty()) config.set_effort(parse_effort(effort_));
    const frontend::ModelFile file = frontend::load_model(model_);
    const data::Consumer model = consumer_of(file, batch_.size());
    const auto all = data::Dataset::open(data_, model, images_.preprocess(), data::Split::Train);
    const data::Dataset data = samples_ ? all.subset(samples_) : all;

    std::optional<data::Dataset> validation;
    if (!validation_.empty())
      validation = data::Dataset::open(validation_, model, images_.preprocess());

    Quantizer quantizer(file.module, data, config);
    auto outcome = bound_.search(quantizer, config, validation);
    // With a bound, the user's own metric has had the last word on what stays in float.
    const auto [result, look] = outcome
                                    ? mixed_precision::check(quantizer, std::move(outcome->model))
                                    : mixed_precision::quantize_and_check(quantizer, config);
    output_.write({model_, result.int8, &result.original, &result.tuned, &quantizer.batches(), look,
                   data.size(), validation});
    bound_.write(output_, config, outcome);
  }

 private:
  std::string model_;
  std::string data_;
  std::string validation_;
  std::string effort_;
  int64_t samples_ = 0;
  BatchFlag batch_;
  OutputFlags output_;
  BoundFlags bound_;
  QuantizationFlags quantization_;
  ImageFlags images_;
};

}  // namespace

std::unique_ptr<Command> quantize_command() { return std::make_unique<Quantize>(); }

}  // namespace qatc::tools
