#include "compiler/eval/script_module.h"

#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/serialization/import.h>

#include <sstream>

#include "compiler/eval/torch_bridge.h"
#include "compiler/ir/rounding.h"

namespace qatc::eval {

c10::IValue forward(torch::jit::Module& module, std::vector<c10::IValue> arguments) {
  // The optimizer would spend its first runs on profiling, and could change the numbers.
  const torch::jit::GraphOptimizerEnabledGuard as_written(false);
  return guarded([&] { return module.forward(std::move(arguments)); });
}

ScriptModule::ScriptModule(const torch::jit::Module& module)
    : module_(std::make_shared<torch::jit::Module>(module)) {}

std::vector<std::string> ScriptModule::input_names() const {
  if (!has_method("forward")) fail("the model has no forward method; export a module that has one");
  std::vector<std::string> names;
  const auto& arguments = module_->get_method("forward").function().getSchema().arguments();
  for (const c10::Argument& argument : std::span(arguments).subspan(1)) {
    if (argument.default_value()) break;
    if (!c10::TensorType::get()->isSubtypeOf(*argument.type())) {
      fail("the argument '{}' of forward is a {}; wrap the model so that it takes tensors alone",
           argument.name(), argument.type()->repr_str());
    }
    names.push_back(argument.name());
  }
  return names;
}

std::vector<Tensor> ScriptModule::forward(std::span<const Tensor> inputs) const {
  return guarded([&] {
    const at::NoGradGuard no_gradients;
    std::vector<c10::IValue> arguments;
    // Copies, because a model may write into its input.
    for (const Tensor& input : inputs) arguments.emplace_back(to_torch(input).clone());
    std::vector<Tensor> outputs;
    for (const at::Tensor& leaf : leaves(eval::forward(*module_, std::move(arguments)))) {
      outputs.push_back(from_torch(leaf));
    }
    return outputs;
  });
}

void ScriptModule::call(const std::string& method) const {
  guarded([&] { module_->get_method(method)({}); });
}

bool ScriptModule::has_method(const std::string& method) const {
  return module_->find_method(method).has_value();
}

void ScriptModule::train(bool on) const {
  for (torch::jit::Module part : module_->modules()) {
    if (part.hasattr("training")) part.setattr("training", on);  // A frozen module has no mode.
  }
}

bool ScriptModule::is_training() const { return module_->is_training(); }

ScriptModule ScriptModule::copy_to_cpu() const {
  // Through its file form, which keeps tied tensors tied and parameters leaves.
  std::stringstream bytes;
  module_->save(bytes);
  return ScriptModule(torch::jit::load(bytes, at::Device(at::kCPU)));
}

std::vector<StateEntry> ScriptModule::state() const {
  std::vector<StateEntry> entries;
  for (const auto& [name, value] : module_->named_parameters()) {
    entries.push_back({name, from_torch(value), true, value.requires_grad()});
  }
  for (const auto& [name, value] : module_->named_buffers())
    entries.push_back({name, from_torch(value)});
  for (const auto& [name, value] : module_->named_attributes()) {
    if (name.starts_with(ir::kChannelMeanPrefix) && value.isTensor())
      entries.push_back({name, from_torch(value.toTensor())});
  }
  return entries;
}

std::optional<std::string> ScriptModule::text_attribute(const std::string& name) const {
  if (!module_->hasattr(name) || !module_->attr(name).isString()) return std::nullopt;
  return module_->attr(name).toStringRef();
}

void ScriptModule::save(const Path& path,
                        const std::map<std::string, std::string>& extra_files) const {
  std::ostringstream bytes;
  guarded([&] { module_->save(bytes, {extra_files.begin(), extra_files.end()}); });
  write_file(path, bytes.view());
}

}  // namespace qatc::eval
