#include "compiler/frontend/file_kind.h"
#include "compiler/frontend/program.h"
#include "qatc/data/output_joiner.h"
#include "qatc/intermediates.h"
#include "qatc/progress.h"
#include "tools/shared_flags.h"

namespace qatc::tools {
namespace {

class Run final : public Command {
 public:
  Help help() const override {
    return {"run",
            "Run a model on data, and save its outputs",
            {"qatc run resnet18.qatc --input photos/ --preprocess imagenet -o scores.npz"}};
  }

  void declare(const Flags& flags) override {
    flags.add("MODEL", model_, "A .qatc or .pt file").required();
    flags.add("--input", data_, "The samples").value_name("DATA").required();
    flags.add("-o,--output", output_, "Gets the arrays output0, output1, ...")
        .value_name("FILE.npz")
        .required();
    flags.add("--intermediates", intermediates_,
              "For .qatc: each layer's integers too, as LAYER/output");
    batch_.declare(flags);
    engine_.declare(flags);
    images_.declare(flags);
  }

  void run() const override {
    check_output(output_, ".npz", {data_});
    std::optional<Intermediates> layers;
    const Runner model = intermediates_ ? open_with(layers) : engine_.open(model_);
    const auto data =
        data::Dataset::open(data_, model.as_consumer(batch_.size()), images_.preprocess());
    data::OutputJoiner joined(data);
    Progress progress("running", data.size());
    for (int64_t first = 0; first < data.size(); first += data.batch_size()) {
      const std::vector<Tensor> inputs = data.batch(first, data.batch_size()).inputs;
      const int64_t samples = std::min(data.batch_size(), data.size() - first);
      joined.add(
          layers ? layers->run(inputs) : numbered_outputs(model.run(inputs, data.input_names())),
          samples);
      progress.advance(samples);
    }
    joined.save(output_);
  }

 private:
  Runner open_with(std::optional<Intermediates>& layers) const {
    if (!frontend::is_qatc_file(model_)) throw UsageError("--intermediates is for .qatc files");
    const runtime::Program program = runtime::load_program(model_);
    return at_place(model_, [&] {
      layers.emplace(frontend::import_program(program), engine_.options());
      return Runner::of(program, engine_.options());
    });
  }

  std::string model_, data_, output_;
  BatchFlag batch_;
  bool intermediates_ = false;
  EngineFlags engine_;
  ImageFlags images_;
};

}  // namespace

std::unique_ptr<Command> run_command() { return std::make_unique<Run>(); }

}  // namespace qatc::tools
