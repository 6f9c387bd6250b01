#include "qatc/quantize_fx.h"

#include <ranges>

#include "compiler/eval/torch_bridge.h"
#include "compiler/frontend/model_file.h"
#include "compiler/frontend/prepared.h"
#include "compiler/frontend/program.h"
#include "compiler/ir/text.h"
#include "qatc/compile.h"
#include "qatc/config_file.h"
#include "qatc/mixed_precision/accuracy_bound.h"
#include "qatc/mixed_precision/last_look.h"
#include "qatc/runner.h"

namespace qatc {
namespace {

using eval::ScriptModule;

std::vector<Tensor> plain(const std::vector<at::Tensor>& tensors) {
  std::vector<Tensor> result;
  result.reserve(tensors.size());
  for (const at::Tensor& tensor : tensors) result.push_back(eval::from_torch(tensor));
  return result;
}

at::Tensor only(const std::vector<at::Tensor>& outputs) {
  if (outputs.size() != 1)
    fail("the model has {} outputs; give forward a vector to get them all", outputs.size());
  return outputs[0];
}

Quantizer quantizer_for(const ScriptModule& model, const CalibrationData& batches,
                        const QConfigMapping& config) {
  if (batches.empty() || batches[0].empty()) fail("there is no data to calibrate on");
  const std::vector<Tensor> first = plain(batches[0]);
  std::vector<data::Columns> parts(first.size());
  for (const std::vector<at::Tensor>& batch : batches) {
    if (batch.size() != first.size())
      fail("one batch has {} inputs, and another {}", first.size(), batch.size());
    for (const auto& [i, input] : llvm::enumerate(plain(batch)))
      parts[i].push_back(data::tensor_column(sformat("input{}", i), input));
  }
  data::Columns columns;
  std::vector<data::InputSpec> specs;
  for (size_t i = 0; i < first.size(); ++i) {
    columns.push_back(data::concatenate(parts[i]));
    specs.push_back({columns[i].name, first[i].dtype(), first[i].shape()});
  }
  return {model,
          data::Dataset("the calibration data", columns,
                        Runner(model, specs).as_consumer(data::kAsSaved)),
          config};
}

}  // namespace

PreparedModel::PreparedModel(const torch::jit::Module& module) : module_(module) {
  if (!frontend::is_prepared(ScriptModule(module)))
    fail("the model is not prepared; use prepare_fx or prepare_qat_fx");
}

PreparedModel PreparedModel::load(const Path& path) {
  return PreparedModel(frontend::load_model(path).module.get());
}

void PreparedModel::save(const Path& path) const { ScriptModule(module_).save(path); }

std::vector<at::Tensor> PreparedModel::forward(const std::vector<at::Tensor>& inputs) {
  // A module for calibration has nothing to learn.
  const at::AutoGradMode gradients(at::GradMode::is_enabled() &&
                                   module_.find_method("freeze_bn_stats"));
  return eval::leaves(eval::forward(module_, {inputs.begin(), inputs.end()}));
}

at::Tensor PreparedModel::forward(const at::Tensor& input) {
  return only(forward(std::vector{input}));
}

std::vector<at::Tensor> PreparedModel::parameters() const {
  std::vector<at::Tensor> parameters;
  std::unordered_set<const void*> seen;
  for (const at::Tensor& parameter : module_.parameters()) {
    if (seen.insert(parameter.unsafeGetTensorImpl()).second) parameters.push_back(parameter);
  }
  return parameters;
}

void PreparedModel::train(bool on) { module_.train(on); }
bool PreparedModel::is_training() const { return module_.is_training(); }

void PreparedModel::to(const at::Device& device) {
  at_place(sformat("cannot use the device {}", device.str()),
           [&] { eval::guarded([&] { module_.to(device); }); });
}

void PreparedModel::flip(const std::string& name) {
  if (!module_.find_method(name))
    fail("{} is for training; prepare the model with prepare_qat_fx", name);
  ScriptModule(module_).call(name);
}

void PreparedModel::freeze_bn_stats() { flip("freeze_bn_stats"); }
void PreparedModel::update_bn_stats() { flip("update_bn_stats"); }
void PreparedModel::enable_observer() { flip("enable_observer"); }
void PreparedModel::disable_observer() { flip("disable_observer"); }
void PreparedModel::enable_fake_quant() { flip("enable_fake_quant"); }
void PreparedModel::disable_fake_quant() { flip("disable_fake_quant"); }

std::string PreparedModel::dump() const {
  return ir::print(frontend::import_prepared(ScriptModule(module_)), ir::Values::Brief);
}

struct QuantizedModel::State {
  explicit State(ir::Graph int8) : graph(std::move(int8)), model(instantiate(graph)) {}

  ir::Graph graph;
  runtime::Model model;
};

struct QuantizedModelMaker {
  static QuantizedModel of(ir::Graph int8) {
    return QuantizedModel(std::make_shared<QuantizedModel::State>(std::move(int8)));
  }
};

QuantizedModel QuantizedModel::load(const Path& path) {
  return QuantizedModelMaker::of(frontend::import_program(runtime::load_program(path)));
}

void QuantizedModel::save(const Path& path) const { save_int8(state_->graph, path); }

std::vector<at::Tensor> QuantizedModel::forward(const std::vector<at::Tensor>& inputs) const {
  std::vector<at::Tensor> outputs;
  for (const Tensor& output : state_->model.run(plain(inputs)))
    outputs.push_back(eval::to_torch(output));
  return outputs;
}

at::Tensor QuantizedModel::forward(const at::Tensor& input) const {
  return only(forward(std::vector{input}));
}

std::string QuantizedModel::dump() const { return ir::print(state_->graph, ir::Values::Brief); }

PreparedModel prepare_fx(const torch::jit::Module& model, const QConfigMapping& config,
                         const std::vector<at::Tensor>& example_inputs) {
  warn_of_unused_effort(config);
  return PreparedModel(
      prepare(ScriptModule(model), {plain(example_inputs)}, config, Purpose::Calibration).get());
}

PreparedModel prepare_qat_fx(const torch::jit::Module& model, const QConfigMapping& config,
                             const std::vector<at::Tensor>& example_inputs) {
  warn_of_unused_effort(config);
  return PreparedModel(
      prepare(ScriptModule(model), {plain(example_inputs)}, config, Purpose::Training).get());
}

QuantizedModel convert_fx(const PreparedModel& prepared) {
  return QuantizedModelMaker::of(convert(ScriptModule(prepared.module())));
}

QuantizedModel quantize(const torch::jit::Module& model, const QConfigMapping& config,
                        const CalibrationData& data) {
  Quantizer quantizer = quantizer_for(ScriptModule(model), data, config);
  return QuantizedModelMaker::of(mixed_precision::quantize_and_check(quantizer, config).model.int8);
}

QConfigMapping choose_float_layers(const torch::jit::Module& model, const QConfigMapping& config,
                                   const CalibrationData& data, double max_drop,
                                   const std::function<double(const QuantizedModel&)>& metric) {
  if (!metric) fail("choose_float_layers needs a metric");
  Quantizer quantizer = quantizer_for(ScriptModule(model), data, config);
  const auto score = [&](const ir::Graph& graph) {
    return metric(QuantizedModelMaker::of(graph.clone()));
  };
  return mixed_precision::meet_bound(quantizer, config, max_drop, score).config;
}

void save_config(const QConfigMapping& config, const Path& path) {
  write_file(path, config_text(config));
}

}  // namespace qatc
