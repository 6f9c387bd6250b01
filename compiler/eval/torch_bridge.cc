#include "compiler/eval/torch_bridge.h"

#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>
#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/StringRef.h>
#include <torch/csrc/jit/runtime/operator.h>

#include "compiler/eval/aten.h"
#include "compiler/eval/macs.h"

namespace qatc::eval {
namespace {

using c10::IValue;
using Kind = ir::Expr::Kind;

/// In the order of DType.
constexpr std::array kScalarTypes = {at::kFloat, at::kDouble,       at::kByte,
                                     at::kChar,  at::kInt,          at::kLong,
                                     at::kBool,  at::kComplexFloat, at::kLong};

IValue argument(const ir::Expr& expr, c10::TypePtr type, std::span<const IValue> operands) {
  if (const auto optional = type->cast<c10::OptionalType>()) type = optional->getElementType();
  if (expr.kind == Kind::Int && type->kind() == c10::TypeKind::FloatType) {
    return static_cast<double>(expr.integer);
  }
  const auto list_type = type->cast<c10::ListType>();
  if (!list_type) return invoke(expr, operands);
  c10::impl::GenericList list(list_type->getElementType());
  if (expr.kind != Kind::List) {  // As in TorchScript, a tuple serves as a list.
    IValue value = invoke(expr, operands);
    if (!value.isTuple()) return value;
    for (const IValue& item : value.toTupleRef().elements()) list.push_back(item);
    return list;
  }
  for (const ir::Expr& item : expr.items) {
    list.push_back(argument(item, list_type->getElementType(), operands));
  }
  return list;
}

IValue invoke_operator(const ir::Expr& call, std::span<const IValue> operands) {
  const std::string name(call.function());
  const std::string overload = call.text.substr(std::min(name.size() + 1, call.text.size()));
  const auto op = torch::jit::findOperatorFor({name, overload});
  if (!op) fail("LibTorch has no op {}", call.text);
  const auto& formals = op->schema().arguments();
  if (call.items.size() > formals.size()) fail("{} has too many arguments", call.text);

  torch::jit::Stack stack;
  auto given = call.items.begin();
  for (const c10::Argument& formal : formals) {
    if (given != call.items.end() && (given->keyword.empty() || given->keyword == formal.name())) {
      stack.push_back(argument(*given++, formal.type(), operands));
    } else if (const auto& otherwise = formal.default_value()) {
      stack.push_back(*otherwise);
    } else {
      fail("{} lacks its argument '{}'", call.text, formal.name());
    }
  }
  if (given != call.items.end()) fail("{} has no argument '{}' there", call.text, given->keyword);
  op->getOperation()(stack);
  return stack.size() == 1 ? stack[0] : IValue(c10::ivalue::Tuple::create(std::move(stack)));
}

class LibTorchHook final : public runtime::AtenHook {
 public:
  Result call(const std::string& text, std::span<const Tensor> operands) const override {
    const ir::Expr expr = ir::Expr::parse(text);
    Tensor value = call_aten(expr, operands);
    const int64_t macs = count_macs(expr, shapes_of(operands), value.shape());
    return {std::move(value), macs};
  }
};

}  // namespace

at::Tensor to_torch(const Tensor& tensor) {
  const auto options = at::TensorOptions(kScalarTypes.at(static_cast<size_t>(tensor.dtype())));
  return at::from_blob(tensor.data(), tensor.shape(), [tensor](void*) {}, options);
}

IValue to_argument(const Tensor& operand) {
  if (operand.dtype() == DType::Size) return operand.values<int64_t>()[0];
  return to_torch(operand);
}

std::optional<DType> dtype_of(const at::Tensor& tensor) {
  if (at::isReducedFloatingType(tensor.scalar_type())) return DType::F32;
  const auto* found = std::ranges::find(kScalarTypes, tensor.scalar_type());
  if (found == kScalarTypes.end() || tensor.layout() != at::kStrided) return std::nullopt;
  return static_cast<DType>(found - kScalarTypes.begin());
}

Tensor from_torch(const at::Tensor& tensor) {
  const auto dtype = dtype_of(tensor);
  if (!dtype) fail("qatc has no tensors of the type {}", tensor.toString());
  const at::Tensor dense = tensor.detach()
                               .to(at::kCPU, kScalarTypes.at(static_cast<size_t>(*dtype)))
                               .resolve_conj()
                               .resolve_neg()
                               .contiguous();
  return {*dtype, dense.sizes().vec(),
          Buffer(static_cast<std::byte*>(dense.data_ptr()), [dense](std::byte*) {})};
}

IValue invoke(const ir::Expr& expr, std::span<const IValue> operands) {
  switch (expr.kind) {
    case Kind::None:
      return {};
    case Kind::Bool:
      return expr.integer != 0;
    case Kind::Int:
      return expr.integer;
    case Kind::Float:
      return expr.real;
    case Kind::String:
      return expr.text;
    case Kind::Operand:
      if (expr.integer >= std::ssize(operands)) fail("there is no operand ${}", expr.integer);
      return operands[expr.integer];
    case Kind::List:
      fail("the list {} is not an argument of a list type", expr.print());
    case Kind::Call:
      break;
  }
  if (expr.text == "device") return c10::Device(c10::kCPU);
  if (expr.text != "item") return invoke_operator(expr, operands);
  const IValue sequence = invoke(expr.items.at(0), operands);
  const auto index = static_cast<size_t>(expr.items.at(1).integer);
  return sequence.isTuple() ? sequence.toTupleRef().elements().at(index)
                            : sequence.toListRef().at(index);
}

std::vector<at::Tensor> leaves(const IValue& value) {
  std::vector<at::Tensor> found;
  const std::function<void(const IValue&)> visit = [&](const IValue& item) {
    if (item.isTensor()) found.push_back(item.toTensor());
    if (item.isTuple()) std::ranges::for_each(item.toTupleRef().elements(), visit);
    if (item.isList()) std::ranges::for_each(item.toListRef(), visit);
    if (!item.isGenericDict()) return;
    for (const auto& entry : item.toGenericDict()) visit(entry.value());
  };
  visit(value);
  return found;
}

std::string brief(const std::exception& error) {
  const auto* torch_error = dynamic_cast<const c10::Error*>(&error);
  llvm::StringRef text = torch_error ? torch_error->what_without_backtrace() : error.what();
  if (const size_t cause = text.rfind("Error: ");
      text.contains("Traceback") && cause != text.npos) {
    text = text.substr(cause + 7);
  }
  return text.trim().split('\n').first.take_front(300).str();
}

Tensor call_aten(const ir::Expr& call, std::span<const Tensor> operands) {
  return guarded([&] {
    std::vector<IValue> values;
    std::ranges::transform(operands, std::back_inserter(values), to_argument);
    const IValue result = invoke(call, values);
    return result.isInt() ? Tensor::of_size(result.toInt()) : from_torch(result.toTensor());
  });
}

const runtime::AtenHook& aten_hook() {
  static const LibTorchHook hook;
  return hook;
}

int64_t scalar_type_number(DType dtype) {
  return static_cast<int64_t>(kScalarTypes.at(static_cast<size_t>(dtype)));
}

void set_libtorch_threads(int threads) {
  if (threads > 0) at::set_num_threads(threads);
}

int libtorch_threads() { return at::get_num_threads(); }

}  // namespace qatc::eval
