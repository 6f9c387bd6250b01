#include "compiler/frontend/recorder.h"

#include <llvm/ADT/StringRef.h>
#include <torch/csrc/jit/ir/ir.h>

#include "compiler/eval/aten.h"
#include "compiler/eval/torch_bridge.h"
#include "compiler/frontend/export_archive.h"
#include "compiler/frontend/missing_ops.h"
#include "compiler/support/names.h"

namespace qatc::frontend {
namespace {

using c10::IValue;
using ir::Op;
using Kind = ir::Expr::Kind;
using Values = std::vector<IValue>;

/// The elements of a container, or any value, which an op such as append or len does not look into.
bool is_opaque(const c10::Argument& formal) {
  return formal.type()->hasFreeVariables() || formal.type()->kind() == c10::TypeKind::AnyType;
}

/// A question about a tensor whose answer is the same for all inputs, or the making of a message.
bool asks_for_metadata(const torch::jit::Node& node) {
  const llvm::StringRef name = node.kind().toUnqualString();
  return (node.kind().is_prim() && name.starts_with("is_")) ||
         is_any_of(name,
                   {"device", "dim", "dtype", "element_size", "format", "is_complex",
                    "is_contiguous", "is_floating_point", "itemsize", "layout", "requires_grad"});
}

bool has_tag(const torch::jit::Node& node, at::Tag tag) {
  return llvm::is_contained(node.getOperator().getTags(), tag);
}

/// For an op that must not write into the model's own tensors.
Values copies_of(Values arguments) {
  for (IValue& argument : arguments) argument = example_of(argument).deepcopy();
  return arguments;
}

/// In the order in which they become the operands of a call.
std::vector<const Symbol*> symbols_in(const Values& arguments) {
  std::vector<const Symbol*> symbols;
  for (const IValue& argument : arguments) {
    map_leaves(argument, [&](const IValue& leaf) {
      if (as_symbol(leaf)) symbols.push_back(as_symbol(leaf));
      return leaf;
    });
  }
  return symbols;
}

/// Nested tensors stay padded in the graph, and so do their examples.
Values run_dense(const torch::jit::Node& node, const Values& arguments) {
  if (is_any_of(node.kind().toUnqualString(), {"_nested_tensor_from_mask", "to_padded_tensor"}))
    return {example_of(arguments[0]).toTensor().clone()};
  return run_on_examples(node, arguments);
}

/// "aten::pow.Tensor_Scalar" for itself and for aten::pow_.Scalar: the overloads go by other names.
std::string pure_name(const c10::FunctionSchema& schema, bool in_place) {
  std::string name = schema.name();
  std::string overload = schema.overload_name();
  if (in_place) {
    name.erase(name.starts_with("aten::__i") ? 8 : name.size() - 1, 1);
    const auto is_alike = [](const c10::Argument& a, const c10::Argument& b) {
      return *a.type() == *b.type();
    };
    for (const auto& twin : torch::jit::getAllOperatorsFor(c10::Symbol::fromQualString(name))) {
      if (!llvm::equal(twin->schema().arguments(), schema.arguments(), is_alike)) continue;
      overload = twin->schema().overload_name();
      break;
    }
  }
  return overload.empty() ? name : name + "." + overload;
}

}  // namespace

IValue Recorder::input(const std::string& name, const Tensor& example, int64_t sample_axis) {
  Type type{example.dtype(), Shape(example.shape().size(), kDynamic)};
  if (type.rank() >= 4 && type.is_float() && sample_axis != 1) type.shape[1] = example.shape()[1];
  attrs::Input attributes{name};
  attributes.set_example(example.shape(), sample_axis);
  ir::Node* node = builder_.add({Op::Input, {}, attributes, type});
  return make_symbol(eval::to_torch(example).clone(), std::make_shared<Variable>(node));
}

void Recorder::declare(const at::Tensor& tensor, const std::string& name, bool is_parameter) {
  declared_.try_emplace(tensor.unsafeGetTensorImpl(), name, is_parameter);
}

IValue Recorder::lift(const IValue& value, const std::string& path) {
  return map_leaves(value, [&](const IValue& leaf) {
    if (!leaf.isTensor()) return leaf;
    const void* identity = leaf.unsafeToTensorImpl();
    if (const auto known = lifted_.find(identity); known != lifted_.end())
      return known->second.second;
    const Tensor tensor = eval::from_torch(leaf.toTensor());
    ir::NodeSpec spec = ir::NodeSpec::constant(tensor);
    const auto found = declared_.find(identity);
    const Declared* declared = found == declared_.end() ? nullptr : &found->second;
    if (declared) spec.attributes.set(&attrs::Constant::name, declared->name);
    const Source here = std::exchange(builder_.source, {});
    ir::Node* constant = builder_.add(std::move(spec));
    builder_.source = here;
    if (declared && declared->is_parameter) builder_.parameters.insert(constant);
    auto variable = std::make_shared<Variable>(constant);
    variable->state_name = declared ? declared->name : path;
    variable->is_kept_constant = variable->state_name.empty() && leaf.toTensor().dim() > 0;
    // A write to the module's state is never run. Other constants may be written: give it a copy.
    const at::Tensor example = eval::to_torch(tensor);
    IValue symbol = make_symbol(variable->state_name.empty() ? example.clone() : example, variable);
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

bool Recorder::depends_on_elements(const IValue& value) {
  return any_symbol(value, [&](const Symbol& symbol) {
    return symbol.variable && builder_.depends_on_elements(symbol.variable->read(builder_));
  });
}

Values Recorder::call(const torch::jit::Node& node, Values arguments) {
  const llvm::StringRef name = node.kind().toQualString();
  if (name.starts_with("quantized::") || name.starts_with("aten::quantize_per")) {
    throw NotImportable(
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
  // The graph masks its padding wherever that is.
  if (name == "aten::_nested_tensor_from_mask_left_aligned") return {true};
  const std::vector<c10::Argument>& formals = node.schema().arguments();
  if (llvm::any_of(formals, is_opaque) && name != "aten::str") {
    for (const auto& [formal, argument] : llvm::zip(formals, arguments)) {
      if (!is_opaque(formal)) argument = specialize(argument);
    }
    return run(node, std::move(arguments));
  }
  if (auto size = size_list_op(node, arguments)) return {std::move(*size)};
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
  if (asks_for_metadata(node)) return run_on_examples(node, std::move(arguments));

  for (IValue& argument : arguments) {
    if (!argument.isList()) {
      argument = specialize(argument);
      continue;
    }
    // The list stays itself, since the op may sort it.
    const c10::impl::GenericList list = argument.toList();
    for (size_t i = 0; i < list.size(); ++i) list.set(i, specialize(list.get(i)));
  }
  if (llvm::any_of(arguments, [&](const IValue& argument) { return depends_on_data(argument); }))
    refuse_steering(node);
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
    const DType dtype = eval::dtype_of(symbol->example.toTensor()).value_or(DType::I64);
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

/// A trace stores a Python number as a float64 or int64 tensor, and the file forgets that it was a
/// number. It would then widen the result wherever no tensor with axes stands against that.
void Recorder::restore_python_numbers(Values& arguments) {
  std::vector<IValue*> numbers;
  std::vector<at::Tensor> tensors;
  for (IValue& argument : arguments) {
    const Symbol* symbol = as_symbol(argument);
    if (!symbol || !symbol->variable) continue;
    const ir::Node& node = *symbol->variable->read(builder_);
    const bool is_number = node.is(Op::Constant) && !node.has(&attrs::Constant::name) &&
                           (node.type() == Type{DType::F64} || node.type() == Type{DType::I64});
    is_number ? numbers.push_back(&argument) : tensors.push_back(symbol->example.toTensor());
  }
  if (tensors.empty()) return;
  const at::Tensor& other = tensors.back();  // The first may be a condition.
  for (IValue* number : numbers) {
    const at::Tensor value = example_of(*number).toTensor();
    const at::ScalarType meant = at::result_type(other, value.item());
    if (at::result_type(other, value) != meant) *number = lift(value.to(meant));
  }
}

AtenCall Recorder::describe_call(const c10::FunctionSchema& schema, bool in_place,
                                 Values& arguments) {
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
  return call;
}

Values Recorder::tensor_op(const torch::jit::Node& node, Values arguments) {
  const c10::FunctionSchema& schema = node.schema();
  const bool in_place = !arguments.empty() && schema.is_mutable({c10::SchemaArgType::input, 0});
  const bool changes_view = in_place && has_tag(node, at::Tag::inplace_view);
  if (refuse_other_writes(node, arguments)) {
    Values results = run_on_examples(node, copies_of(arguments));
    for (IValue& result : results) result = lift(result);
    return results;
  }
  if (!switch_to_eval_mode(schema, arguments) && node.isNondeterministic()) refuse_random(node);
  const bool is_ragged = is_shaped_by_values(node, arguments);

  // Float arithmetic on sizes alone has no symbolic form. It stays in float64, as Python's is.
  const auto is_boxed_size = [](const IValue& v) {
    return as_symbol(v) && as_symbol(v)->size && as_symbol(v)->example.isTensor();
  };
  if (llvm::any_of(arguments, is_boxed_size) &&
      llvm::none_of(arguments, [&](const IValue& argument) { return depends_on_data(argument); })) {
    for (IValue& argument : arguments) argument = specialize(argument);
  } else if (has_tag(node, at::Tag::pointwise) || node.kind() == c10::aten::floor_divide) {
    restore_python_numbers(arguments);
  }
  Symbol* self = arguments.empty() ? nullptr : as_symbol(arguments[0]);
  if (self && !self->variable) self = nullptr;
  // This is how `torch.tensor([...])` in `forward` is traced, and that is new at each call.
  if (self && is_any_of(node.kind().toUnqualString(), {"to", "lift_fresh", "detach"}))
    self->variable->is_kept_constant = false;
  if (in_place && self && refuse_write_to_state(schema, *self->variable)) return {arguments[0]};

  AtenCall call = describe_call(schema, in_place, arguments);
  const std::vector<const Symbol*> operands = symbols_in(arguments);
  Values results = run_dense(node, arguments);
  const bool several = results.size() > 1 || results[0].isList();
  call.items =
      static_cast<int64_t>(results[0].isList() ? results[0].toListRef().size() : results.size());
  Recording::Call& logged = calls_.emplace_back();
  logged.in_place = in_place && !changes_view;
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
    if (changes_view) {
      self->variable = std::make_shared<Variable>(builder_, self->variable, call, 0);
      logged.results.push_back(self->variable->read(builder_));
      return arguments[0];
    }
    if (in_place) {
      ir::Node* value = import_call(builder_, call);
      logged.results.push_back(value);
      self->variable->write(builder_, value);
      return arguments[0];
    }
    // Operands may share memory too. Where each gives one result, as in meshgrid, that is its base.
    const bool is_pairwise = !self && call.items == std::ssize(operands);
    const auto base =
        std::find_if(operands.begin() + (is_pairwise ? call.item.value_or(0) : 0), operands.end(),
                     [&](const Symbol* operand) {
                       return operand->variable && tensor.is_alias_of(operand->example.toTensor());
                     });
    const auto variable = base == operands.end()
                              ? std::make_shared<Variable>(import_call(builder_, call))
                              : std::make_shared<Variable>(builder_, (*base)->variable, call,
                                                           base - operands.begin());
    logged.results.push_back(variable->read(builder_));
    // `contiguous` and `to` may give the very same tensor, whose shape both names then share.
    const bool is_self = self && tensor.is_same(self->example.toTensor()) &&
                         logged.results.back() == self->variable->read(builder_);
    return is_self ? arguments[0] : make_symbol(result, variable);
  };
  for (IValue& result : results) result = map_leaves(result, record);
  for (auto made = before->getIterator(); &*made != builder_.last();)
    logged.nodes.push_back(&*++made);
  logged.aten = std::move(call);
  if (is_ragged) {  // An importer may yet look through it, as that of `x[mask] = y[mask]` does.
    refuse(schema.name(), "a tensor's values decide the shape of its result");
    refusals_.back().unless_unused = logged.results;
  }
  return results;
}

}  // namespace qatc::frontend
