#pragma once

#include <map>
#include <memory>
#include <optional>

#include "runtime/base/file.h"
#include "runtime/base/tensor.h"

namespace torch::jit {
struct Module;
}

namespace qatc::eval {

/// A parameter or buffer.
struct StateEntry {
  std::string name;  ///< "layer1.0.conv1.weight"
  Tensor value;
  bool is_parameter = false;
  bool requires_grad = false;
};

/// A TorchScript module behind plain types, so that few files need LibTorch's headers. Copies refer
/// to the same module.
class ScriptModule {
 public:
  explicit ScriptModule(const torch::jit::Module& module);

  torch::jit::Module& get() const { return *module_; }

  /// The names of `forward`'s arguments, but for those that have a default.
  std::vector<std::string> input_names() const;

  /// Runs `forward` without gradients, and flattens what it returns.
  std::vector<Tensor> forward(std::span<const Tensor> inputs) const;

  /// Calls a method that takes and returns nothing.
  void call(const std::string& method) const;
  bool has_method(const std::string& method) const;
  void train(bool on) const;
  bool is_training() const;

  ScriptModule copy_to_cpu() const;

  /// Tied tensors come once for each of their names.
  std::vector<StateEntry> state() const;
  std::optional<std::string> text_attribute(const std::string& name) const;

  void save(const Path& path, const std::map<std::string, std::string>& extra_files = {}) const;

 private:
  std::shared_ptr<torch::jit::Module> module_;
};

}  // namespace qatc::eval
