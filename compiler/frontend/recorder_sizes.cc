// The recorder's arithmetic on sizes, which stays symbolic so that other shapes work too.

#include <llvm/ADT/StringRef.h>
#include <torch/csrc/jit/ir/ir.h>

#include "compiler/frontend/recorder.h"
#include "compiler/support/names.h"

namespace qatc::frontend {

using c10::IValue;
using Values = std::vector<IValue>;

namespace {

/// It is one more than the floor where the exact quotient is negative, and no integer.
ir::Node* truncated_quotient(Builder& builder, ir::Node* a, ir::Node* b) {
  using enum SizeFunction;
  ir::Node* floor = builder.arithmetic(FloorDiv, a, b);
  ir::Node* is_inexact = builder.arithmetic(Ne, builder.arithmetic(Mod, a, b), builder.size(0));
  return builder.arithmetic(
      Add, floor, builder.product({is_inexact, builder.arithmetic(Lt, floor, builder.size(0))}));
}

}  // namespace

ir::Node* Recorder::size_node(const IValue& value) {
  const Symbol* symbol = as_symbol(value);
  if (!symbol) return value.isInt() ? builder_.size(value.toInt()) : nullptr;
  if (symbol->size || depends_on_data(value)) return symbol->size;
  const at::Tensor& tensor = symbol->example.toTensor();  // A trace keeps numbers in tensors.
  const bool is_integer = tensor.dim() == 0 && at::isIntegralType(tensor.scalar_type(), false);
  return is_integer ? builder_.size(tensor.item<int64_t>()) : nullptr;
}

/// `ceil(size / 2)` and its like, which is how "same" padding is usually computed.
std::optional<IValue> Recorder::fraction_op(const torch::jit::Node& node, const Values& arguments) {
  const Symbol* first = arguments.empty() ? nullptr : as_symbol(arguments[0]);
  if (!first || !first->size) return std::nullopt;
  const llvm::StringRef name = node.kind().toUnqualString();
  const auto result = [&](ir::Node* size) {
    return make_symbol(run_on_examples(node, arguments)[0], nullptr, size);
  };
  if (first->divisor) {
    ir::Node* divisor = builder_.size(first->divisor);
    if (name == "ceil") return result(builder_.ceil_div(first->size, divisor));
    if (name == "floor")
      return result(builder_.arithmetic(SizeFunction::FloorDiv, first->size, divisor));
    return std::nullopt;
  }
  const ir::Node* divisor =
      name == "div" && arguments.size() == 2 ? size_node(arguments[1]) : nullptr;
  if (!divisor || divisor->constant_size().value_or(0) < 1) return std::nullopt;
  IValue fraction = result(first->size);
  Symbol& symbol = *as_symbol(fraction);
  symbol.divisor = divisor->get(&attrs::Size::value);
  symbol.dividend = number_in(first->example).toLong();
  return fraction;
}

/// `min(x.shape)`, `x.shape == y.shape` and their like.
std::optional<IValue> Recorder::size_list_op(const torch::jit::Node& node,
                                             const Values& arguments) {
  const auto is_size = [](const IValue& item) {
    return as_symbol(item) && as_symbol(item)->example.isInt();
  };
  const auto holds_integers = [&](const IValue& list) {
    return list.isList() && llvm::all_of(list.toListRef(), [&](const IValue& item) {
             return item.isInt() || is_size(item);
           });
  };
  const auto holds_a_size = [&](const IValue& list) {
    return llvm::any_of(list.toListRef(), is_size);
  };
  if (!llvm::all_of(arguments, holds_integers) || llvm::none_of(arguments, holds_a_size))
    return std::nullopt;
  const llvm::StringRef name = node.kind().toUnqualString();
  const auto result = [&](ir::Node* size) {
    return make_symbol(run_on_examples(node, arguments)[0], nullptr, size);
  };
  const c10::ArrayRef<IValue> items = arguments[0].toListRef();

  if (arguments.size() == 1 && is_any_of(name, {"max", "min", "sum"})) {
    const SizeFunction function = name == "sum" ? SizeFunction::Add : named<SizeFunction>(name);
    ir::Node* total = size_node(items[0]);
    for (const IValue& item : items.slice(1))
      total = builder_.arithmetic(function, total, size_node(item));
    return result(total);
  }
  if (!is_any_of(name, {"eq", "ne"})) return std::nullopt;
  if (items.size() != arguments[1].toListRef().size()) return name == "ne";
  Builder::Nodes matches;
  for (const auto& [a, b] : llvm::zip_equal(items, arguments[1].toListRef()))
    matches.push_back(builder_.arithmetic(SizeFunction::Eq, size_node(a), size_node(b)));
  return result(
      builder_.arithmetic(named<SizeFunction>(name), builder_.product(matches), builder_.size(1)));
}

std::optional<IValue> Recorder::size_op(const torch::jit::Node& node, const Values& arguments) {
  if (arguments.empty()) return std::nullopt;
  const llvm::StringRef name = node.kind().toUnqualString();
  const Symbol* first = as_symbol(arguments[0]);
  const auto result = [&](ir::Node* size) {
    Values examples = arguments;
    for (IValue& example : examples) {  // Copies, because the op may work in place.
      example = example_of(example);
      if (example.isTensor() && example.toTensor().dim() == 0) example = example.toTensor().clone();
    }
    return make_symbol(run(node, examples)[0], nullptr, size);
  };

  if (first && first->variable && is_any_of(name, {"size", "shape", "len", "numel"})) {
    if (!depends_on_data(arguments[0])) return run_on_examples(node, arguments)[0];
    const at::Tensor& example = first->example.toTensor();
    const std::vector<ir::Node*> sizes = builder_.sizes_of(first->variable->read(builder_));
    if (name == "numel") return result(builder_.product(sizes));
    if (name == "len") return result(sizes.at(0));
    if (arguments.size() == 2) {
      return result(sizes.at(c10::maybe_wrap_dim(specialize(arguments[1]).toInt(), example.dim())));
    }
    c10::impl::GenericList list(c10::IntType::get());
    for (int64_t axis = 0; ir::Node* size : sizes)
      list.push_back(make_symbol(example.size(axis++), nullptr, size));
    return list;
  }

  const auto is_size = [](const IValue& value) {
    return as_symbol(value) && as_symbol(value)->size;
  };
  if (llvm::none_of(arguments, is_size)) return std::nullopt;
  if (is_any_of(name,
                {"NumToTensor", "Int", "IntImplicit", "ScalarImplicit", "item", "detach", "clone"}))
    return result(first->size);
  if (name == "scalar_tensor" && arguments[1] == IValue(at::kLong)) return result(first->size);
  if (name == "neg")
    return result(builder_.arithmetic(SizeFunction::Sub, builder_.size(0), first->size));
  if (name == "__not__" || name == "Bool") {
    return result(builder_.arithmetic(name == "Bool" ? SizeFunction::Ne : SizeFunction::Eq,
                                      builder_.size(0), first->size));
  }

  std::string function = name.rtrim('_').str();
  if (name == "clamp_min" || (name == "clamp" && arguments.back().isNone())) function = "max";
  const bool is_rounded = function == "div" && arguments.back().isString();
  if (function == "floor_divide" || is_rounded) function = "floordiv";
  if (function == "remainder") function = "mod";
  const bool swapped = function == "rsub";
  if (swapped) function = "sub";
  const bool scaled = arguments.size() == 3 && !arguments[2].isString() && !arguments[2].isNone() &&
                      !(arguments[2].isInt() && arguments[2].toInt() == 1);
  if (scaled || !llvm::is_contained(names_of(SizeFunction{}), function)) {
    return std::nullopt;
  }
  if (arguments.size() < 2) return std::nullopt;
  ir::Node* a = size_node(arguments.at(swapped ? 1 : 0));
  ir::Node* b = size_node(arguments.at(swapped ? 0 : 1));
  if (!a || !b) return std::nullopt;
  if (is_rounded && arguments.back().toStringRef() == "trunc")
    return result(truncated_quotient(builder_, a, b));
  return result(builder_.arithmetic(named<SizeFunction>(function), a, b));
}

}  // namespace qatc::frontend
