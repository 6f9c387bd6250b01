#include "compiler/eval/script_module.h"

#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/serialization/import.h>

#include <sstream>

#include "compiler/eval/torch_bridge.h"
#include "compiler/ir/rounding.h"

namespace qatc::eval {

namespace {

/// Without `self`.
std::span<const c10::Argument> formals_of(const ScriptModule& module) {
  if (!module.has_method("forward"))
    fail("the model has no forward method; export a module that has one");
  return std::span(module.get().get_method("forward").function().getSchema().arguments())
      .subspan(1);
}

bool takes_tensor(const c10::Argument& formal) {
  return c10::TensorType::get()->isSubtypeOf(*formal.type());
}

/// A copy that shares only the parameters, and the objects of C++ such as packed weights.
c10::IValue with_own_state(const c10::IValue& value, c10::IValue::HashIdentityIValueMap& copies) {
  if (value.isCustomClass()) return value;
  if (!value.isObject()) return value.deepcopy(copies);
  const c10::intrusive_ptr<c10::ivalue::Object> twin = value.toObject()->copy();
  for (size_t slot = 0; slot < twin->slots().size(); ++slot) {
    if (!twin->type()->is_module() || !twin->type()->is_parameter(slot))
      twin->setSlot(slot, with_own_state(twin->getSlot(slot), copies));
  }
  return twin;
}

}  // namespace

c10::IValue forward(torch::jit::Module& module, std::vector<c10::IValue> arguments) {
  // The optimizer would spend its first runs on profiling, and could change the numbers.
  const torch::jit::GraphOptimizerEnabledGuard as_written(false);
  return guarded([&] { return module.forward(std::move(arguments)); });
}

ScriptModule::ScriptModule(const torch::jit::Module& module)
    : module_(std::make_shared<torch::jit::Module>(module)) {}

std::vector<ScriptModule::Argument> ScriptModule::inputs() const {
  std::vector<Argument> inputs;
  for (const c10::Argument& formal : formals_of(*this)) {
    if (takes_tensor(formal)) {
      inputs.push_back({formal.name(), formal.default_value().has_value()});
    } else if (!formal.default_value()) {
      fail("the argument '{}' of forward is a {}; wrap the model so that it takes tensors alone",
           formal.name(), formal.type()->repr_str());
    }
  }
  return inputs;
}

std::vector<std::string> ScriptModule::options() const {
  std::vector<std::string> names;
  for (const c10::Argument& formal : formals_of(*this)) {
    if (!takes_tensor(formal)) names.push_back(formal.name());
  }
  return names;
}

std::vector<size_t> ScriptModule::positions_of(size_t count,
                                               std::span<const std::string> names) const {
  std::vector<std::string> required;
  for (const auto& [name, is_optional] : inputs()) {
    if (!is_optional) required.push_back(name);
  }
  const auto formals = formals_of(*this);
  std::vector<size_t> positions;
  for (size_t i = 0; i < count; ++i) {
    auto place = formals.begin() + static_cast<int64_t>(std::min(i, formals.size()));
    if (i >= required.size() && i < names.size()) {
      const auto named = std::ranges::find(formals, names[i], &c10::Argument::name);
      if (named != formals.end()) place = named;
    }
    if (place == formals.end() || !takes_tensor(*place)) break;
    positions.push_back(place - formals.begin());
  }
  if (count < required.size() || positions.size() < count)
    fail("the model takes {} inputs ({}), but the data has {}", required.size(),
         join(required, ", "), count);
  return positions;
}

std::vector<Tensor> ScriptModule::forward(std::span<const Tensor> inputs,
                                          std::span<const std::string> names) const {
  return guarded([&] {
    const at::NoGradGuard no_gradients;
    std::vector<c10::IValue> arguments;
    for (const c10::Argument& formal : formals_of(*this))
      arguments.push_back(formal.default_value().value_or(c10::IValue()));
    // Copies, because a model may write into its input.
    for (size_t i = 0; const size_t position : positions_of(inputs.size(), names))
      arguments[position] = to_torch(inputs[i++]).clone();
    std::vector<Tensor> outputs;
    for (const at::Tensor& leaf : leaves(eval::forward(*module_, std::move(arguments)))) {
      outputs.push_back(from_torch(leaf));
    }
    return outputs;
  });
}

std::vector<Tensor> ScriptModule::dry_run(std::span<const Tensor> inputs,
                                          std::span<const std::string> names) const {
  c10::IValue::HashIdentityIValueMap copies;
  const ScriptModule twin(
      torch::jit::Module(with_own_state(module_->_ivalue(), copies).toObject()));
  twin.train(false);
  return twin.forward(inputs, names);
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
