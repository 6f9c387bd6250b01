// The recorder's arithmetic on sizes, which stays symbolic so that other shapes work too.

#include <llvm/ADT/StringRef.h>
#include <torch/csrc/jit/ir/ir.h>

#include "compiler/frontend/recorder.h"
#include "compiler/support/names.h"

namespace qatc::frontend {

using c10::IValue;
using Values = std::vector<IValue>;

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
  auto& symbol = static_cast<Symbol&>(*fraction.toCapsule());
  symbol.divisor = divisor->get(&attrs::Size::value);
  symbol.dividend = number_in(first->example).toLong();
  return fraction;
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
  if (is_any_of(name, {"NumToTensor", "Int", "IntImplicit", "ScalarImplicit", "detach", "clone"})) {
    return result(first->size);
  }
  if (name == "neg")
    return result(builder_.arithmetic(SizeFunction::Sub, builder_.size(0), first->size));
  if (name == "__not__")
    return result(builder_.arithmetic(SizeFunction::Eq, builder_.size(0), first->size));

  std::string function = name.rtrim('_').str();
  if (name == "clamp_min" || (name == "clamp" && arguments.back().isNone())) function = "max";
  // Sizes are not negative, so truncating and flooring agree.
  if (function == "floor_divide" || (function == "div" && arguments.back().isString()))
    function = "floordiv";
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
  return result(builder_.arithmetic(named<SizeFunction>(function), a, b));
}

}  // namespace qatc::frontend
