#include "compiler/frontend/recorder.h"

#include <llvm/ADT/StringRef.h>
#include <torch/csrc/jit/ir/ir.h>

#include "compiler/eval/aten.h"
#include "compiler/eval/torch_bridge.h"
#include "compiler/frontend/export_archive.h"
#include "compiler/frontend/missing_ops.h"
#include "compiler/frontend/output_names.h"
#include "compiler/support/names.h"
#include "runtime/format/program.h"

namespace qatc::frontend {
namespace {

using c10::IValue;
using ir::Op;
using Kind = ir::Expr::Kind;
using Values = std::vector<IValue>;

/// An op on containers, such as append or len, which does not look into their elements.
bool is_structural(const c10::FunctionSchema& schema) {
  return llvm::any_of(schema.arguments(), [](const c10::Argument& argument) {
    return argument.type()->hasFreeVariables() || argument.type()->kind() == c10::TypeKind::AnyType;
  });
}

/// A question about a tensor whose answer is the same for all inputs.
bool asks_for_metadata(const torch::jit::Node& node) {
  return node.kind().is_prim() || is_any_of(node.kind().toUnqualString(),
                                            {"dim", "is_floating_point", "is_contiguous",
                                             "is_complex", "element_size", "device", "format"});
}

/// Whether arguments that make an op random or stateful are there to be switched off.
bool switch_to_eval_mode(const c10::FunctionSchema& schema, Values& arguments) {
  const auto statistics = schema.argumentIndexWithName("running_mean");
  if (statistics && arguments[*statistics].isNone()) return false;
  bool has_mode = false;
  for (const char* name : {"train", "training", "use_input_stats", "dropout_p"}) {
    if (const auto index = schema.argumentIndexWithName(name)) {
      arguments[*index] = arguments[*index].isBool() ? IValue(false) : IValue(0.0);
      has_mode = true;
    }
  }
  return has_mode;
}

bool is_shaped_by_values(const torch::jit::Node& node, const Values& arguments) {
  const llvm::StringRef name = node.kind().toUnqualString();
  const auto is_mask = [](const Symbol& index) {
    return index.variable && index.example.toTensor().scalar_type() == at::kBool;
  };
  return name.contains("unique") ||
         is_any_of(name, {"argwhere", "masked_select", "nonzero", "nonzero_numpy"}) ||
         (name == "where" && arguments.size() == 1) ||
         (name == "index" && any_symbol(arguments.at(1), is_mask));
}

/// "aten::add.Tensor" for aten::add_.Tensor and for aten::add.Tensor.
std::string pure_name(const c10::FunctionSchema& schema, bool in_place) {
  std::string name = schema.name();
  if (in_place && name.starts_with("aten::__i")) {
    name.erase(8, 1);
  } else if (in_place) {
    name.pop_back();
  }
  return schema.overload_name().empty() ? name : name + "." + schema.overload_name();
}

}  // namespace

IValue Recorder::input(const std::string& name, const Tensor& example) {
  Type type{example.dtype(), Shape(example.shape().size(), kDynamic)};
  if (type.rank() >= 4 && type.is_float()) type.shape[1] = example.shape()[1];
  Shape one = example.shape();
  if (!one.empty()) one[0] = 1;
  const attrs::Input attributes{name, one, one.empty() ? 1 : example.shape()[0]};
  ir::Node* node = builder_.add({Op::Input, {}, attributes, type});
  return make_symbol(eval::to_torch(example).clone(), std::make_shared<Variable>(node));
}

void Recorder::declare(const at::Tensor& tensor, const std::string& name) {
  names_.try_emplace(tensor.unsafeGetTensorImpl(), name);
}

IValue Recorder::lift(const IValue& value) {
  return map_leaves(value, [&](const IValue& leaf) {
    if (!leaf.isTensor()) return leaf;
    const void* identity = leaf.unsafeToTensorImpl();
    if (const auto known = lifted_.find(identity); known != lifted_.end())
      return known->second.second;
    const Tensor tensor = eval::from_torch(leaf.toTensor());
    ir::NodeSpec spec = ir::NodeSpec::constant(tensor);
    const auto name = names_.find(identity);
    if (name != names_.end()) spec.attributes.set(&attrs::Constant::name, name->second);
    const Source here = std::exchange(builder_.source, {});
    auto variable = std::make_shared<Variable>(builder_.add(std::move(spec)));
    builder_.source = here;
    // A write to the module's state is never run. Other constants may be written: give it a copy.
    if (name != names_.end()) variable->state_name = name->second;
    const at::Tensor example = eval::to_torch(tensor);
    IValue symbol =
        make_symbol(name != names_.end() ? example : example.clone(), std::move(variable));
    lifted_[identity] = {leaf, symbol};
    return symbol;
  });
}

IValue Recorder::specialize(const IValue& value) {
  if (!any_symbol(value, [](const Symbol& symbol) { return symbol.size; })) return value;
  return map_leaves(value, [&](const IValue& leaf) {
    const Symbol* symbol = as_symbol(leaf);
    if (!symbol || !symbol->size) return leaf;
    const IValue& example = symbol->example;
    builder_.check(symbol->size, symbol->divisor ? symbol->dividend : number_in(example).toLong());
    return lift(example);
  });
}

bool Recorder::depends_on_data(const IValue& value) {
  return any_symbol(value, [&](const Symbol& symbol) {
    return symbol.variable && builder_.depends_on_input(symbol.variable->read(builder_));
  });
}

Values Recorder::call(const torch::jit::Node& node, Values arguments) {
  const llvm::StringRef name = node.kind().toQualString();
  if (name.starts_with("quantized::") || name.starts_with("aten::quantize_per")) {
    throw AlreadyQuantized(
        sformat("{}: the model is already quantized; give the float model that it was made from",
                describe(builder_.source, name)));
  }
  if (is_stand_in(name)) {
    refuse(name, kMissingOpReason);
    // An index, as from nms, lets the model run on to its other faults.
    Values guesses;
    for (size_t i = 0; i < node.outputs().size(); ++i)
      guesses.push_back(lift(at::zeros({1}, at::kLong)));
    return guesses;
  }
  if (is_structural(node.schema())) return run(node, std::move(arguments));
  if (auto size = fraction_op(node, arguments)) return {std::move(*size)};
  for (IValue& argument : arguments) {
    if (any_symbol(argument, [](const Symbol& symbol) { return symbol.divisor != 0; }))
      argument = specialize(argument);
  }
  if (auto size = size_op(node, arguments)) return {std::move(*size)};
  const auto is_tensor = [](const torch::jit::Value* output) {
    const auto list = output->type()->cast<c10::ListType>();
    return (list ? list->getElementType() : output->type())->kind() == c10::TypeKind::TensorType;
  };
  if (llvm::any_of(node.outputs(), is_tensor)) return tensor_op(node, std::move(arguments));

  if (!asks_for_metadata(node)) {
    for (IValue& argument : arguments) argument = specialize(argument);
    if (llvm::any_of(arguments,
                     [&](const IValue& argument) { return depends_on_data(argument); })) {
      refuse(node.kind().toQualString(),
             "a tensor's value steers the program; torch.where may do instead");
    }
  }
  return run_on_examples(node, std::move(arguments));
}

ir::Expr Recorder::express(const IValue& value, AtenCall& call) {
  if (const Symbol* symbol = as_symbol(value)) {
    if (symbol->variable) {
      call.operands.push_back(
          {symbol->variable->read(builder_), symbol->example.toTensor().sizes().vec()});
    } else {
      call.operands.push_back({symbol->size, {}});
    }
    ir::Expr operand{.kind = Kind::Operand, .integer = std::ssize(call.operands) - 1};
    if (symbol->example.isBool()) return ir::Expr::call("aten::Bool.int", {operand});
    const bool boxed = symbol->size && symbol->example.isTensor();
    if (!boxed) return operand;
    const DType dtype = symbol->example.toTensor().is_floating_point() ? DType::F32 : DType::I64;
    return ir::Expr::call(
        "aten::scalar_tensor",
        {operand, ir::Expr::parse(sformat("dtype={}", eval::scalar_type_number(dtype)))});
  }
  if (value.isNone()) return {};
  if (value.isBool()) return {.kind = Kind::Bool, .integer = value.toBool() ? 1 : 0};
  if (value.isInt()) return {.kind = Kind::Int, .integer = value.toInt()};
  if (value.isDouble()) return {.kind = Kind::Float, .real = value.toDouble()};
  if (value.isString()) return {.kind = Kind::String, .text = value.toStringRef()};
  if (value.isDevice()) return ir::Expr::call("device", {});
  if (!value.isList()) fail("it takes a {}, which qatc cannot store", value.tagKind());
  ir::Expr list{.kind = Kind::List};
  for (const IValue& item : value.toListRef()) list.items.push_back(express(item, call));
  return list;
}

Values Recorder::tensor_op(const torch::jit::Node& node, Values arguments) {
  const c10::FunctionSchema& schema = node.schema();
  const bool in_place = !arguments.empty() && schema.is_mutable({c10::SchemaArgType::input, 0});
  const Symbol* self = arguments.empty() ? nullptr : as_symbol(arguments[0]);
  if (in_place && self && self->variable && !self->variable->root().state_name.empty()) {
    const std::string& name = self->variable->root().state_name;
    if (!name.ends_with("num_batches_tracked")) {
      refuse(schema.name(), sformat("it changes '{}', and an int8 model keeps no state; use eval "
                                    "mode, or pass the state in and return it",
                                    name));
    }
    return {arguments[0]};
  }
  if (!switch_to_eval_mode(schema, arguments) && node.isNondeterministic()) {
    refuse(schema.name(), "it is random; use eval mode, or pass the random values in");
  }
  if (is_shaped_by_values(node, arguments) &&
      depends_on_data(arguments.at(node.kind() == c10::aten::index ? 1 : 0))) {
    refuse(schema.name(), "a tensor's values decide the shape of its result");
  }
  if (schema.is_mutable() && !(in_place && self && self->variable)) {
    refuse(schema.name(),
           "it writes into an `out=` argument or a list; use the op's result instead");
    return {lift(run_on_examples(node, arguments)[0])};
  }
  // Float arithmetic on sizes alone has no symbolic form.
  const auto is_boxed_size = [](const IValue& v) {
    return as_symbol(v) && as_symbol(v)->size && as_symbol(v)->example.isTensor();
  };
  if (llvm::any_of(arguments, is_boxed_size) &&
      llvm::none_of(arguments, [&](const IValue& argument) { return depends_on_data(argument); })) {
    for (IValue& argument : arguments) argument = specialize(argument);
    self = as_symbol(arguments[0]);
  }

  AtenCall call{.expr = ir::Expr::call(pure_name(schema, in_place), {})};
  for (size_t i = 0; i < arguments.size(); ++i) {
    const c10::Argument& formal = schema.arguments().at(i);
    IValue& argument = arguments[i];
    // Everything runs in float32, and the example runs on the CPU.
    if (argument.isDevice()) argument = c10::Device(c10::kCPU);
    if (formal.name() == "dtype" && argument.isInt() &&
        at::isReducedFloatingType(argument.toScalarType())) {
      argument = at::kFloat;
    }
    call.names.push_back(formal.name());
    call.expr.items.push_back(express(argument, call));
    if (formal.name() == "device" && argument.isNone())
      call.expr.items.back() = ir::Expr::call("device", {});
    if (formal.kwarg_only()) call.expr.items.back().keyword = formal.name();
  }

  Values results = run_on_examples(node, arguments);
  const bool several = results.size() > 1 || results[0].isList();
  call.items =
      static_cast<int64_t>(results[0].isList() ? results[0].toListRef().size() : results.size());
  Recording::Call& logged = calls_.emplace_back();
  logged.in_place = in_place;
  if (const auto site = c10::Symbol::attr(kSiteAttribute); node.hasAttribute(site))
    logged.site = node.i(site);
  const ir::Node* before = builder_.last();
  int64_t index = 0;
  const auto record = [&](const IValue& result) -> IValue {
    if (several) call.item = index++;
    if (!result.isTensor() || !result.toTensor().defined()) return result;
    const at::Tensor& tensor = result.toTensor();
    const auto dtype = eval::dtype_of(tensor);
    if (!dtype) fail("it gives a {}, which qatc has no type for", tensor.toString());
    call.dtype = *dtype;
    call.example = tensor.sizes().vec();
    if (in_place && self->variable->read(builder_)->type().rank() == tensor.dim()) {
      ir::Node* value = import_call(builder_, call);
      logged.results.push_back(value);
      self->variable->write(builder_, value);
      return arguments[0];
    }
    const bool is_view =
        !in_place && self && self->variable && tensor.is_alias_of(self->example.toTensor());
    const auto variable = is_view ? std::make_shared<Variable>(builder_, self->variable, call)
                                  : std::make_shared<Variable>(import_call(builder_, call));
    logged.results.push_back(variable->read(builder_));
    return make_symbol(result, variable);
  };
  for (IValue& result : results) result = map_leaves(result, record);
  for (auto made = before->getIterator(); &*made != builder_.last();)
    logged.nodes.push_back(&*++made);
  logged.aten = std::move(call);
  return results;
}

void Recorder::refuse(std::string_view op, std::string_view reason) {
  std::string line = sformat("{}: {}", describe(builder_.source, op), reason);
  if (!llvm::is_contained(refusals_, line)) refusals_.push_back(std::move(line));
}

void Recorder::throw_if_refused() const {
  if (!refusals_.empty()) throw Refused(refusals_);
}

ir::Expr Recorder::structure(const IValue& value, ir::NodeSpec& output) {
  if (const Symbol* symbol = as_symbol(value); symbol && symbol->variable) {
    output.operands.push_back(symbol->variable->read(builder_));
    return {.kind = Kind::Operand, .integer = std::ssize(output.operands) - 1};
  }
  if (value.isNone()) return {};
  ir::Expr nest = ir::Expr::call(value.isTuple() ? "tuple" : "dict", {});
  if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) {
      AtenCall unused;
      nest.items.push_back(express(entry.key(), unused));
      nest.items.push_back(structure(entry.value(), output));
    }
    return nest;
  }
  if (value.isList()) nest = {.kind = Kind::List};
  if (!value.isList() && !value.isTuple()) fail("the model returns something other than tensors");
  for (const IValue& item :
       value.isList() ? value.toListRef() : value.toTupleRef().elements().asArrayRef()) {
    nest.items.push_back(structure(item, output));
  }
  if (const auto fields = value.isTuple() ? value.toTupleRef().type()->names() : std::nullopt) {
    for (size_t i = 0; i < fields->size(); ++i) nest.items[i].keyword = (*fields)[i];
  }
  return nest;
}

std::vector<ir::Node*> Recorder::snapshot(const IValue& value) {
  std::vector<ir::Node*> tensors;
  const std::function<IValue(const IValue&)> visit = [&](const IValue& leaf) {
    if (as_symbol(leaf) && as_symbol(leaf)->variable)
      tensors.push_back(as_symbol(leaf)->variable->read(builder_));
    if (!leaf.isGenericDict()) return leaf;
    for (const auto& entry : leaf.toGenericDict()) map_leaves(entry.value(), visit);
    return leaf;
  };
  map_leaves(value, visit);
  snapshot_end_ = builder_.last();
  snapshot_refusals_ = refusals_.size();
  return tensors;
}

Recording Recorder::finish_at_snapshot(std::span<ir::Node* const> tensors) && {
  refusals_.resize(snapshot_refusals_);
  builder_.drop_checks_after(snapshot_end_);
  calls_.clear();  // Some of their nodes are gone.
  Values results;
  for (ir::Node* tensor : tensors)
    results.push_back(make_symbol({}, std::make_shared<Variable>(tensor)));
  return std::move(*this).finish(results.size() == 1 ? results[0]
                                                     : IValue(c10::ivalue::Tuple::create(results)));
}

Recording Recorder::finish(const IValue& result) && {
  throw_if_refused();
  builder_.source = {};
  ir::NodeSpec output{Op::Output};
  const ir::Expr nest = structure(result, output);
  if (output.operands.empty()) fail("the model returns no tensor");
  if (nest.kind != Kind::Operand) output.attributes.set(&attrs::Output::structure, nest.print());
  if (const auto names = output_names(nest); names != runtime::output_names({}, names.size()))
    output.attributes.set(&attrs::Output::names, join(names, "\n"));
  builder_.add(std::move(output));
  return {std::move(builder_).finish(), std::move(calls_)};
}

}  // namespace qatc::frontend
