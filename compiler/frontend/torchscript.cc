#include "compiler/frontend/torchscript.h"

#include <llvm/ADT/ScopeExit.h>
#include <llvm/ADT/StringExtras.h>
#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/api/module.h>

#include "compiler/eval/torch_bridge.h"
#include "compiler/frontend/export_archive.h"
#include "compiler/frontend/missing_ops.h"
#include "compiler/frontend/module_state.h"
#include "compiler/frontend/squeeze_checks.h"
#include "compiler/support/log.h"
#include "compiler/support/names.h"

namespace qatc::frontend {
namespace {

namespace jit = torch::jit;
namespace prim = c10::prim;
using c10::IValue;
using Values = std::vector<IValue>;

constexpr int kMaxCallDepth = 200;
constexpr int64_t kMaxSteps = 20'000'000;

/// "resnet.py:92", for the innermost frame that is not PyTorch's own.
std::string source_line(const jit::Node& node) {
  if (const auto place = c10::Symbol::attr(kPlaceAttribute); node.hasAttribute(place))
    return node.s(place);
  const auto original =
      node.sourceRange().findSourceRangeThatGenerated().value_or(node.sourceRange());
  if (!original.source()) return "";
  const auto short_form = [](llvm::StringRef path, llvm::StringRef line) {
    return sformat("{}:{}", path.substr(path.find_last_of("/\\") + 1).str(), line.str());
  };
  const auto is_users = [](llvm::StringRef path) {
    return !path.contains("/torch/") && !path.contains("\\torch\\");
  };
  const std::string text = original.source()->text_str().str();
  // A trace stores the Python stack, a line of "path(92): forward" for each frame.
  bool is_stack = false;
  for (const llvm::StringRef frame : llvm::split(text, '\n')) {
    const auto [path, line] = frame.split("): ").first.rsplit('(');
    if (!frame.contains("): ") || line.empty() || !llvm::all_of(line, llvm::isDigit)) break;
    if (path.ends_with("_trace.py")) return "";
    if (is_users(path)) return short_form(path, line);
    is_stack = true;
  }
  const auto place = is_stack ? std::nullopt : original.file_line_col();
  if (!place || !is_users(std::get<0>(*place)) || std::get<0>(*place).empty()) return "";
  return short_form(std::get<0>(*place), std::to_string(std::get<1>(*place)));
}

/// Refuses each op that LibTorch lacks, whether the example got that far or not.
void refuse_missing_ops(const jit::Block& block, Recorder& recorder, int depth = 0) {
  for (const jit::Node* node : block.nodes()) {
    if (is_stand_in(node->kind().toQualString())) {
      if (const std::string scope = node->scopeName();
          scope.size() > kInModule.size() && scope.starts_with(kInModule)) {
        recorder.builder().source.modules = {scope.substr(kInModule.size())};
      }
      recorder.builder().source.line = source_line(*node);
      recorder.refuse(node->kind().toQualString(), kMissingOpReason);
    }
    for (const jit::Block* inner : node->blocks()) refuse_missing_ops(*inner, recorder, depth);
    if (node->kind() != prim::CallFunction || depth > kMaxCallDepth) continue;
    jit::Function& callee = *node->input(0)->type()->expect<c10::FunctionType>()->function();
    if (callee.isGraphFunction())
      refuse_missing_ops(*jit::toGraphFunction(callee).graph()->block(), recorder, depth + 1);
  }
}

void refuse_missing_ops(const jit::Module& module, Recorder& recorder) {
  for (const auto& [path, part] : module.named_modules()) {
    recorder.builder().source.modules.assign(path.empty() ? 0 : 1, path);
    for (const jit::Method& method : part.get_methods())
      refuse_missing_ops(*method.graph()->block(), recorder);
  }
}

/// Walks a TorchScript program in the order in which it runs, and hands its ops to a Recorder.
class Interpreter {
 public:
  Interpreter(const eval::ScriptModule& model, Recorder& recorder)
      : model_(model), recorder_(recorder), state_(recorder) {
    const jit::Module& module = model.get();
    for (const auto& [path, part] : module.named_modules()) {
      paths_.try_emplace(part._ivalue().get(), path);
      state_.name(*part._ivalue(), path);
      if (!part.get_methods().empty()) callable_.insert(path);
    }
    for (const auto& [name, value] : module.named_parameters()) recorder.declare(value, name, true);
    for (const auto& [name, value] : module.named_buffers()) recorder.declare(value, name, false);
    recorder.has_training_ops = is_training();
  }

  IValue forward(const Example& example) {
    jit::Function& function = model_.get().get_method("forward").function();
    const auto& formals = function.getSchema().arguments();
    Values arguments = {model_.get()._ivalue()};
    arguments.resize(formals.size());
    for (size_t i = 0;
         const size_t position : model_.positions_of(example.inputs.size(), example.names)) {
      arguments[position + 1] =
          recorder_.input(formals[position + 1].name(), example.inputs[i],
                          example.sample_axes.empty() ? 0 : example.sample_axes.at(i));
      ++i;
    }
    for (const auto& [argument, formal] : llvm::zip_equal(arguments, formals)) {
      if (argument.isNone()) argument = recorder_.lift(formal.default_value().value_or(IValue()));
    }
    state_.start_next_call();
    return call(function, std::move(arguments));
  }

  const ModuleState& state() const { return state_; }
  /// The attributes that the next call would find changed, of those read before the last tap.
  std::vector<std::string> carried_over() const { return state_.carried_over(last_tap_); }

  IValue call(jit::Function& function, Values arguments) {
    if (!function.isGraphFunction()) {
      fail("it calls {}, which is no TorchScript", function.qualname().qualifiedName());
    }
    if (++depth_ > kMaxCallDepth) fail("its calls nest more than {} deep", kMaxCallDepth);
    Source& source = recorder_.builder().source;
    const llvm::scope_exit leave([&, outer = source.modules] {
      --depth_;
      if (std::uncaught_exceptions() == 0) source.modules = outer;  // An error keeps its place.
    });
    const std::string caller = source.modules.empty() ? "" : source.modules.back();
    if (!arguments.empty() && arguments[0].isObject()) {
      const auto path = paths_.find(&arguments[0].toObjectRef());
      if (path != paths_.end() && !path->second.empty())
        source.modules = names_of_call(source.module(), path->second);
    }
    const std::string callee = source.modules.empty() ? "" : source.modules.back();
    const auto& formals = function.getSchema().arguments();
    while (arguments.size() < formals.size()) {
      arguments.push_back(
          recorder_.lift(formals[arguments.size()].default_value().value_or(IValue())));
    }
    Frame frame;
    IValue result =
        run_block(*jit::toGraphFunction(function).graph()->block(), std::move(arguments), frame)
            .at(0);
    if (const auto tap = taps_.find(callee); tap != taps_.end() && tap->first != caller) {
      keep(tap->second, result);
    }
    return result;
  }

  /// Keeps what each call of the module at `path` returns.
  void tap(const std::string& path) {
    const auto all = llvm::make_second_range(paths_);
    if (path.empty() || !llvm::is_contained(all, path)) {
      fail("there is no module '{}' to take outputs from{}", path,
           suggestion(path, {all.begin(), all.end()}));
    }
    taps_.try_emplace(path);
  }

  const std::vector<ir::Node*>& tapped(const std::string& path) const { return taps_.at(path); }

  /// The op that was running.
  std::string current_op() const { return current_ ? current_->kind().toQualString() : "forward"; }

 private:
  struct Slot {
    IValue value;
    size_t uses;  // That are still to come.
  };
  using Frame = std::unordered_map<const jit::Value*, Slot>;

  /// A value is dropped at its last use in its own block, so few examples are alive at a time.
  static Values take(at::ArrayRef<jit::Value*> names, const jit::Block& block, Frame& frame) {
    Values values;
    for (const jit::Value* name : names) {
      Slot& slot = frame.at(name);
      values.push_back(slot.value);
      if (name->node()->owningBlock() == &block && --slot.uses == 0) frame.erase(name);
    }
    return values;
  }

  static void define(at::ArrayRef<jit::Value*> names, Values values, Frame& frame) {
    if (names.size() != values.size())
      fail("it gives {} values, not {}", values.size(), names.size());
    for (size_t i = 0; i < names.size(); ++i) {
      if (names[i]->hasUses()) frame[names[i]] = {std::move(values[i]), names[i]->uses().size()};
    }
  }

  Values run_block(jit::Block& block, Values arguments, Frame& frame) {
    define(block.inputs(), std::move(arguments), frame);
    for (jit::Node* node : block.nodes()) {
      if (++steps_ > kMaxSteps) fail("the model runs more than {} steps", kMaxSteps);
      current_ = node;
      Values operands = take(node->inputs(), block, frame);
      follow_scope(*node, operands);
      define(node->outputs(), run_node(*node, std::move(operands), frame), frame);
    }
    return take(block.outputs(), block, frame);
  }

  /// A trace knows a module that many hold, as YOLO's one activation, by a single path. So a call
  /// from outside that path is named after its caller. Rules still know it by the module's path.
  std::vector<std::string> names_of_call(const std::string& caller, const std::string& path) const {
    if (caller.empty() || (path + ".").starts_with(caller + ".")) return {path};
    const std::string name = sformat("{}.{}", caller, path.substr(path.rfind('.') + 1));
    if (callable_.contains(name)) return {path};
    return {name, path};
  }

  /// A graph from a torch.export archive is flat, and has its modules in scopes.
  void follow_scope(const jit::Node& node, const Values& operands) {
    const std::string scope = node.scopeName();
    if (llvm::StringRef path = scope; path.consume_front(kInModule)) {
      recorder_.builder().source.modules.assign(path.empty() ? 0 : 1, path.str());
    } else if (path.consume_front(kLeavesModule) && taps_.contains(path.str())) {
      keep(taps_[path.str()], c10::ivalue::Tuple::create(operands));
    }
  }

  Values run_node(jit::Node& node, Values in, Frame& frame) {
    switch (node.kind()) {
      case prim::Constant:
        if (node.output()->type()->cast<c10::FunctionType>()) return {IValue()};
        return {recorder_.lift(jit::toIValue(node.output()).value_or(IValue()))};
      case prim::GetAttr:
        return {attribute(in[0], node.s(c10::attr::name))};
      case prim::SetAttr:
        state_.write(in[0], node.s(c10::attr::name), in[1]);
        return {};
      case prim::CreateObject: {
        const auto type = node.output()->type()->expect<c10::ClassType>();
        const IValue object =
            c10::ivalue::Object::create({type->compilation_unit(), type}, type->numAttributes());
        state_.add_local(object);
        return {object};
      }
      case prim::CallMethod: {
        jit::Function& method = in[0].toObjectRef().type()->getMethod(node.s(c10::attr::name));
        return {call(method, std::move(in))};
      }
      case prim::CallFunction:
        locate(node);
        return {call(*node.input(0)->type()->expect<c10::FunctionType>()->function(),
                     {in.begin() + 1, in.end()})};
      case prim::If:
        locate(node);
        return run_block(*node.blocks()[recorder_.specialize(in[0]).toBool() ? 0 : 1], {}, frame);
      case prim::Loop:
        locate(node);
        return loop(node, std::move(in), frame);
      case prim::isinstance:
        return {is_instance(in[0], node.tys(c10::attr::types))};
      case prim::unchecked_cast:
        return in;
      case prim::Uninitialized:
      case prim::Enter:
      case prim::Exit:
      case prim::Print:
      case c10::aten::warn:
        return Values(node.outputs().size());
      default:
        break;
    }
    if (auto result = container_op(node, in)) return std::move(*result);
    if (!node.maybeOperator()) fail("LibTorch has no such op");
    locate(node);
    return recorder_.call(node, std::move(in));
  }

  std::optional<Values> container_op(const jit::Node& node, const Values& in) {
    const auto part = [&](size_t index) { return node.output()->type()->containedType(index); };
    switch (node.kind()) {
      case prim::ListConstruct: {
        c10::impl::GenericList list(part(0));
        for (const IValue& item : in) list.push_back(item);
        return Values{list};
      }
      case prim::DictConstruct: {
        c10::impl::GenericDict dict(part(0), part(1));
        for (size_t i = 0; i < in.size(); i += 2)
          dict.insert_or_assign(recorder_.specialize(in[i]), in[i + 1]);
        return Values{dict};
      }
      case prim::TupleConstruct:
        return Values{
            c10::ivalue::Tuple::createNamed(in, node.output()->type()->expect<c10::TupleType>())};
      case prim::ListUnpack:
        return in[0].toListRef().vec();
      case prim::TupleUnpack:
        return in[0].toTupleRef().elements().vec();
      case prim::TupleIndex: {
        const auto& items = in[0].toTupleRef().elements();
        return Values{
            items.at(c10::maybe_wrap_dim(recorder_.specialize(in[1]).toInt(), std::ssize(items)))};
      }
      default:
        return std::nullopt;
    }
  }

  Values loop(jit::Node& node, Values in, Frame& frame) {
    const int64_t most = recorder_.specialize(in[0]).toInt();
    Values state(in.begin() + 1, in.end());  // The condition, then what is carried along.
    for (int64_t turn = 0; turn < most && recorder_.specialize(state[0]).toBool(); ++turn) {
      if (++steps_ > kMaxSteps) fail("the model runs more than {} steps", kMaxSteps);
      state[0] = turn;
      state = run_block(*node.blocks()[0], std::move(state), frame);
    }
    return {state.begin() + 1, state.end()};
  }

  bool is_training() const {
    return model_.get().attr("training", false).toBool();  // A frozen module has no mode.
  }

  IValue attribute(const IValue& owner, const std::string& name) {
    if (name != "training" || !paths_.contains(&owner.toObjectRef()))
      return state_.read(owner, name, steps_);
    recorder_.has_training_ops = false;
    if (!is_training() && owner.toObjectRef().getAttr(name).toBool())
      recorder_.warn("forward",
                     "it is in training mode, unlike the model, and qatc takes it as in eval mode: "
                     "without dropout, and by its running statistics");
    return false;
  }

  void keep(std::vector<ir::Node*>& tap, const IValue& result) {
    llvm::append_range(tap, recorder_.snapshot(result));
    last_tap_ = steps_;
  }

  static bool is_instance(const IValue& value, const std::vector<c10::TypePtr>& types) {
    const c10::TypePtr type = (as_symbol(value) ? as_symbol(value)->example : value).type();
    return llvm::any_of(types,
                        [&](const c10::TypePtr& other) { return type->isSubtypeOf(*other); });
  }

  void locate(const jit::Node& node) { recorder_.builder().source.line = source_line(node); }

  const eval::ScriptModule& model_;
  Recorder& recorder_;
  ModuleState state_;
  std::unordered_map<const c10::ivalue::Object*, std::string> paths_;
  std::set<std::string> callable_;  // The paths of the modules that have code.
  std::map<std::string, std::vector<ir::Node*>> taps_;
  int64_t last_tap_ = INT64_MAX;
  const jit::Node* current_ = nullptr;
  int depth_ = 0;
  int64_t steps_ = 0;
};

/// Whether a second call changes nothing more, as when the first has only filled a cache.
bool settles(const eval::ScriptModule& module, const Example& example) try {
  Recorder recorder;
  Interpreter interpreter(module, recorder);
  for (int call = 0; call < 2; ++call) eval::guarded([&] { interpreter.forward(example); });
  return interpreter.carried_over().empty();
} catch (const Error&) {
  return false;
}

void refuse_state(const eval::ScriptModule& module, const Example& example,
                  const Interpreter& interpreter, Recorder& recorder) {
  const std::vector<std::string> names = interpreter.carried_over();
  if (names.empty() || (!interpreter.state().holds_data() && settles(module, example))) return;
  recorder.builder().source = {};
  for (const std::string& name : names)
    recorder.refuse("forward", sformat("it keeps '{}' for its next call, and {}", name, kNoState));
}

/// Runs the model as far as it goes. If it fails, the second result says how.
std::pair<IValue, std::string> run_example(const Example& example, Interpreter& interpreter,
                                           Recorder& recorder) {
  const auto place = [&] { return describe(recorder.builder().source, interpreter.current_op()); };
  try {
    return eval::guarded([&]() -> std::pair<IValue, std::string> {
      try {
        return {interpreter.forward(example), ""};
      } catch (const NotImportable&) {
        throw;
      } catch (const Error& error) {  // It is qatc's own, and not LibTorch's.
        return {IValue(), sformat("qatc cannot import the model\n  {}: {}", place(), error.what())};
      }
    });
  } catch (const NotImportable&) {
    throw;
  } catch (const Error& error) {
    return {IValue(), sformat("the model does not run on an input of the shape {}\n  {}: {}\n"
                              "Give it inputs like those that it was made for; if it takes a fixed "
                              "number of samples, give that, as in --batch-size 1",
                              join(example.inputs, " and ",
                                   [](const Tensor& input) { return to_string(input.shape()); }),
                              place(), error.what())};
  }
}

Recording record(const eval::ScriptModule& module, const Example& example,
                 std::span<const std::string> outputs) {
  module.positions_of(example.inputs.size(),
                      example.names);  // A wrong count has no place in the model.
  Recorder recorder;
  Interpreter interpreter(module, recorder);
  for (const std::string& path : outputs) interpreter.tap(path);
  const auto [result, failure] = run_example(example, interpreter, recorder);
  const auto silent = llvm::find_if(
      outputs, [&](const std::string& path) { return interpreter.tapped(path).empty(); });
  if (!outputs.empty() && silent == outputs.end()) {  // A failure is then past the cut.
    recorder.return_to_snapshot();
    refuse_state(module, example, interpreter, recorder);
    std::vector<ir::Node*> tensors;
    for (const std::string& path : outputs) llvm::append_range(tensors, interpreter.tapped(path));
    return std::move(recorder).finish_with(tensors);
  }
  if (failure.empty() && !outputs.empty())
    fail("the module '{}' is never called, or returns no tensor; name one inside it", *silent);
  if (failure.empty()) refuse_state(module, example, interpreter, recorder);
  if (recorder.has_refused()) {
    refuse_missing_ops(module.get(), recorder);
    recorder.throw_if_refused();
  }
  if (!failure.empty()) fail("{}", failure);
  return std::move(recorder).finish(result);
}

}  // namespace

Recording record_torchscript(const eval::ScriptModule& module, const Example& example,
                             std::span<const std::string> outputs) {
  const at::NoGradGuard no_gradients;
  Recording recording = record(module, example, outputs);
  check_squeezes(recording, example.inputs, [&](std::vector<Tensor> inputs) {
    return record(module, {std::move(inputs), example.names, example.sample_axes}, outputs).graph;
  });
  std::ranges::for_each(recording.warnings, log_warning);
  return recording;
}

ir::Graph import_torchscript(const eval::ScriptModule& module, const Example& example,
                             std::span<const std::string> outputs) {
  ir::Graph graph = record_torchscript(module, example, outputs).graph;
  graph.erase_dead_nodes();
  return graph;
}

}  // namespace qatc::frontend
