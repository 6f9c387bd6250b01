#include "compiler/backend/dump.h"

#include "compiler/backend/int8_module.h"
#include "compiler/frontend/file_kind.h"
#include "compiler/frontend/prepared.h"
#include "compiler/frontend/program.h"
#include "compiler/ir/text.h"
#include "qatc/calibrate.h"
#include "qatc/compile.h"
#include "qatc/quantizer.h"
#include "tools/shared_flags.h"

namespace qatc::tools {
namespace {

class Dump final : public Command {
 public:
  Help help() const override {
    return {"dump",
            "Print a model's graph, as it is or after a pass",
            {"qatc dump resnet18.qatc",
             "qatc dump resnet18.pt2 --after fuse --format dot | dot -Tsvg > graph.svg",
             "qatc dump net.pt --after quantize-weights --calib samples.npz"}};
  }

  void declare(const Flags& flags) override {
    flags.add("MODEL", model_, "A float, prepared or converted model").required();
    flags.add("--after", after_, join(passes::pass_names(), ", "))
        .one_of(passes::pass_names())
        .value_name("PASS");
    flags.add("--format", format_, "The text form is what `qatc opt` reads")
        .one_of({"text", "dot", "json"});
    flags.add("--full", full_, "In text, the values of all weights too");
    flags.add("--calib", data_, "For a float model and a pass that comes after calibration")
        .value_name("DATA");
    shapes_.declare(flags);
    quantization_.declare(flags);
    images_.declare(flags);
  }

  void run() const override {
    const ir::Graph graph = read();
    if (format_ == "text")
      return print(ir::print(graph, full_ ? ir::Values::All : ir::Values::Brief));
    print(format_ == "dot" ? backend::to_dot(graph) : backend::to_json(graph));
  }

 private:
  ir::Graph read() const {
    if (frontend::is_qatc_file(model_)) {
      refuse_float_flags(!after_.empty());
      const runtime::Program program = runtime::load_program(model_);
      return at_place(model_, [&] { return frontend::import_program(program); });
    }
    const frontend::ModelFile file = frontend::load_model(model_);
    if (const auto text = file.module.text_attribute(backend::kInt8GraphAttribute)) {
      refuse_float_flags(!after_.empty());
      return ir::parse(*text);
    }
    const rewrite::PassManager converting = passes::convert_pipeline();
    const bool is_prepared = frontend::is_prepared(file.module);
    if (is_prepared) refuse_float_flags(!after_.empty() && !converting.contains(after_));
    ir::Graph graph = is_prepared ? frontend::import_prepared(file.module)
                                  : prepare_float(file, converting.contains(after_));
    if (converting.contains(after_)) converting.run(graph, after_);
    return graph;
  }

  ir::Graph prepare_float(const frontend::ModelFile& file, bool calibrated) const {
    if (calibrated && data_.empty())
      throw UsageError(sformat("{} comes after calibration; add --calib DATA", after_));
    std::optional<data::Dataset> data;
    if (!data_.empty())
      data = data::Dataset::open(data_, consumer_of(file, {}), images_.preprocess(),
                                 data::Split::Train);
    warn_of_unused_effort(quantization_.mapping());
    const frontend::Example example = data ? data->example() : shapes_.example(input_specs(file));
    if (calibrated && data) {
      const eval::ScriptModule prepared =
          prepare(file.module, example, quantization_.mapping(), Purpose::Calibration);
      calibrate(prepared, measure::Batches(*data));
      return frontend::import_prepared(prepared);
    }
    ir::Graph graph = import_float(file.module, example, quantization_.mapping());
    const Purpose purpose =
        after_ == "insert-fake-quant" ? Purpose::Training : Purpose::Calibration;
    if (!after_.empty())
      passes::prepare_pipeline(quantization_.mapping(), purpose).run(graph, after_);
    return graph;
  }

  void refuse_float_flags(bool pass_is_past) const {
    if (pass_is_past)
      throw UsageError(
          sformat("{} is past the pass {}; dump the file that it was made from", model_, after_));
    if (quantization_.any_given() || !data_.empty())
      throw UsageError("--calib and the quantization flags are for float models");
  }

  std::string model_, after_, data_;
  std::string format_ = "text";
  bool full_ = false;
  ShapeFlags shapes_;
  QuantizationFlags quantization_;
  ImageFlags images_;
};

}  // namespace

std::unique_ptr<Command> dump_command() { return std::make_unique<Dump>(); }

}  // namespace qatc::tools
