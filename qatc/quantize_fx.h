// The public C++ API: this header, and QConfig and QConfigMapping. See docs/api.md.
//
//   auto prepared = qatc::prepare_fx(torch::jit::load("resnet18.pt"), {}, {example});
//   for (const at::Tensor& batch : calibration) prepared.forward(batch);
//   qatc::convert_fx(prepared).save("resnet18.qatc");
//
// Bad input throws qatc::Error, whose message names the cause and the way out.
#pragma once

#include <torch/csrc/jit/api/module.h>

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "passes/config.h"
#include "runtime/base/exception.h"

namespace qatc {

/// 8 bits, weights per channel, and ranges from a histogram.
inline QConfig default_qconfig() { return {}; }

/// 8 bits, weights per channel, and ranges from moving averages; below 8 bits they are learned.
inline QConfig default_qat_qconfig() { return {}; }

/// A model to calibrate or train. It is a TorchScript module with the float model's parameter
/// names. Copies refer to the same module.
class PreparedModel {
 public:
  /// Wraps a module that `prepare_fx`, `prepare_qat_fx` or `qatc prepare` made.
  explicit PreparedModel(const torch::jit::Module& module);

  static PreparedModel load(const std::filesystem::path& path);
  void save(const std::filesystem::path& path) const;

  /// Nested outputs come flattened, in order.
  std::vector<at::Tensor> forward(const std::vector<at::Tensor>& inputs);

  /// For a model with one input and one output.
  at::Tensor forward(const at::Tensor& input);

  /// What an optimizer should train, learned ranges included. A tied weight comes once.
  std::vector<at::Tensor> parameters() const;

  void train(bool on = true);
  void eval() { train(false); }
  bool is_training() const;
  void to(const at::Device& device);

  // The switches are saved with the model. All but the observers' are for prepare_qat_fx alone.
  void freeze_bn_stats();
  void update_bn_stats();
  void enable_observer();
  void disable_observer();
  void enable_fake_quant();
  void disable_fake_quant();

  /// The graph in its text form.
  std::string dump() const;

  const torch::jit::Module& module() const { return module_; }

 private:
  void flip(const std::string& name);

  torch::jit::Module module_;
};

/// An int8 model on qatc's runtime. It never changes, and may be run from several threads.
class QuantizedModel {
 public:
  /// Reads a .qatc file.
  static QuantizedModel load(const std::filesystem::path& path);

  /// The extension picks the format: .qatc, .onnx, .pt for stock PyTorch, or .npz for the integers.
  void save(const std::filesystem::path& path) const;

  std::vector<at::Tensor> forward(const std::vector<at::Tensor>& inputs) const;
  at::Tensor forward(const at::Tensor& input) const;

  /// The graph in its text form, with scales, zero points and int32 biases.
  std::string dump() const;

 private:
  struct State;
  explicit QuantizedModel(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  friend struct QuantizedModelMaker;

  std::shared_ptr<const State> state_;
};

/// Prepares a copy of `model` for calibration: run some batches through the result, then convert
/// it. `example_inputs` are of the right ranks and dtypes; batch and image sizes may differ later.
PreparedModel prepare_fx(const torch::jit::Module& model, const QConfigMapping& config,
                         const std::vector<at::Tensor>& example_inputs);

/// Prepares a copy of `model` for quantization-aware training. The result is in training mode.
PreparedModel prepare_qat_fx(const torch::jit::Module& model, const QConfigMapping& config,
                             const std::vector<at::Tensor>& example_inputs);

/// The int8 model for the present weights and ranges. `prepared` does not change, and can train on.
QuantizedModel convert_fx(const PreparedModel& prepared);

/// Unlabelled data: for each batch, the model's inputs.
using CalibrationData = std::vector<std::vector<at::Tensor>>;

/// Prepares, calibrates, fits to the data as `config.effort()` says, and converts. It then runs the
/// result beside the float model, and repairs or warns of one that is ruined.
QuantizedModel quantize(const torch::jit::Module& model, const QConfigMapping& config,
                        const CalibrationData& data);

/// `config`, with rules that keep in float the cheapest layers that it takes for `quantize` to
/// score at most `max_drop` below the float model. More is better for `metric`, which is called
/// with the float model first. If the bound cannot be met, it is an Error.
QConfigMapping choose_float_layers(const torch::jit::Module& model, const QConfigMapping& config,
                                   const CalibrationData& data, double max_drop,
                                   const std::function<double(const QuantizedModel&)>& metric);

/// Writes the JSON file that the command's --config reads.
void save_config(const QConfigMapping& config, const std::filesystem::path& path);

}  // namespace qatc
