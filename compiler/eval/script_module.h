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

  struct Argument {
    std::string name;
    bool is_optional;
  };
  /// The arguments of `forward` that take tensors. All others must have a default.
  std::vector<Argument> inputs() const;
  /// The names of those others.
  std::vector<std::string> options() const;

  /// For `count` inputs, the position of each among all the arguments of `forward`. They come in
  /// order, but one with the name of an optional argument is that.
  std::vector<size_t> positions_of(size_t count, std::span<const std::string> names) const;

  /// Runs `forward` without gradients, and flattens what it returns.
  std::vector<Tensor> forward(std::span<const Tensor> inputs,
                              std::span<const std::string> names = {}) const;
  /// The same in eval mode, and without a trace in the module's buffers or other attributes.
  std::vector<Tensor> dry_run(std::span<const Tensor> inputs,
                              std::span<const std::string> names) const;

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
