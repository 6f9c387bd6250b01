#include "compiler/eval/module_spec.h"

#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/frontend/resolver.h>
#include <torch/csrc/jit/frontend/sugared_value.h>

#include "compiler/eval/torch_bridge.h"
#include "compiler/ir/rounding.h"
#include "compiler/support/log.h"

namespace qatc::eval {
namespace {

namespace jit = torch::jit;

constexpr const char* kNamespace = "__torch__.qatc";

/// What a name in the source stands for: a namespace of ops, or one of the unit's functions.
struct Names final : jit::Resolver {
  explicit Names(std::shared_ptr<jit::CompilationUnit> functions) : unit(std::move(functions)) {}

  std::shared_ptr<jit::SugaredValue> resolveValue(const std::string& name,
                                                  jit::GraphFunction& /*function*/,
                                                  const jit::SourceRange& /*place*/) override {
    if (name == "torch") return std::make_shared<jit::BuiltinModule>("aten");
    if (name == "aten" || name == "prim" || name == "quantized")
      return std::make_shared<jit::BuiltinModule>(name);
    jit::Function* function = unit->find_function(c10::QualifiedName(kNamespace, name));
    return function ? std::make_shared<jit::FunctionValue>(function) : nullptr;
  }

  std::shared_ptr<jit::CompilationUnit> unit;
};

/// Making a quantized tensor warns that PyTorch has deprecated them, which the user cannot help.
struct QuietWarnings final : c10::WarningHandler {
  void process(const c10::Warning& warning) override { log_debug(warning.msg()); }
};

class ModuleTree {
 public:
  explicit ModuleTree(const ModuleSpec& spec) : spec_(spec) {}

  /// The module at a dotted path, made along with its parents if need be.
  jit::Module at(const std::string& path) {
    if (const auto found = modules_.find(path); found != modules_.end()) return found->second;
    const std::string name = path.empty() ? spec_.class_name : sformat("Part{}", modules_.size());
    jit::Module module(c10::QualifiedName(kNamespace, name), unit_);
    module.register_attribute("training", c10::BoolType::get(), spec_.training);
    modules_.emplace(path, module);
    if (!path.empty()) at(parent_of(path)).register_module(last_of(path), module);
    return module;
  }

  void add(const StateEntry& entry) {
    at::Tensor& tensor = tensors_[{entry.value.data(), entry.value.shape()}];
    if (!tensor.defined())
      tensor = to_torch(entry.value).clone().set_requires_grad(entry.requires_grad);
    jit::Module owner = at(parent_of(entry.name));
    if (entry.is_parameter) {
      owner.register_parameter(last_of(entry.name), tensor, /*is_buffer=*/false);
    } else if (entry.name.starts_with(ir::kChannelMeanPrefix)) {
      // Not a buffer, so that a state dict which was stored without it still loads.
      owner.register_attribute(last_of(entry.name), c10::TensorType::get(), tensor);
    } else {
      owner.register_buffer(last_of(entry.name), tensor);
    }
  }

 private:
  static std::string parent_of(const std::string& path) {
    return path.find('.') == std::string::npos ? "" : path.substr(0, path.rfind('.'));
  }
  static std::string last_of(const std::string& path) { return path.substr(path.rfind('.') + 1); }

  const ModuleSpec& spec_;
  std::shared_ptr<jit::CompilationUnit> unit_ = std::make_shared<jit::CompilationUnit>();
  std::map<std::string, jit::Module> modules_;
  std::map<std::pair<const std::byte*, Shape>, at::Tensor> tensors_;
};

}  // namespace

ScriptModule build_module(const ModuleSpec& spec) {
  QuietWarnings quiet;
  const c10::WarningUtils::WarningHandlerGuard guard(&quiet);
  ModuleTree tree(spec);
  jit::Module root = tree.at("");
  guarded([&] {
    for (const StateEntry& entry : spec.state) tree.add(entry);
    for (const std::string& path : spec.modules) tree.at(path);
    for (const auto& [name, expr, tensors] : spec.computed) {
      std::vector<c10::IValue> operands;
      operands.reserve(tensors.size());
      for (const Tensor& tensor : tensors) operands.emplace_back(to_torch(tensor).clone());
      const c10::IValue value = invoke(expr, operands);
      root.register_attribute(name, value.type(), value);
    }
  });
  const auto names = std::make_shared<Names>(root._ivalue()->compilation_unit());
  if (!spec.functions.empty()) names->unit->define(kNamespace, spec.functions, names, nullptr);
  if (!spec.source.empty()) root.define(spec.source, names);
  return ScriptModule(root);
}

}  // namespace qatc::eval
