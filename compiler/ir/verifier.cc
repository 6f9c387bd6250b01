#include "compiler/ir/verifier.h"

#include <llvm/ADT/DenseMap.h>

#include "compiler/ir/expr.h"

namespace qatc::ir {
namespace {

using ops::Count;
using ops::ResultType;

bool reads_tokens(const NodeSpec& spec) {
  return spec.op == Op::Linear && spec.quantized && spec.operands[0]->type().is_per_token();
}

bool fits(const Type& type, Role role, const NodeSpec& spec) {
  if (type.is_per_token())
    return spec.op == Op::Dequantize || (role == Role::Data && reads_tokens(spec));
  const auto quantized_as = [&](DType dtype) {
    return spec.quantized ? type.dtype == dtype && type.quantization : type.is_float();
  };
  switch (role) {
    case Role::Data: {
      const OpDef& def = definition(spec.op);
      if (def.rule == QuantRule::Inherited && type.is_quantized_activation()) return true;
      const bool takes_any = def.result == ResultType::LikeInput && !spec.quantized;
      return takes_any ? fits(type, Role::Parameter, spec) : quantized_as(DType::U8);
    }
    case Role::Index:
      return type.dtype == DType::I64;
    case Role::Weight:
      return quantized_as(DType::I8);
    case Role::Bias:
      return reads_tokens(spec) ? type.is_float() : quantized_as(DType::I32);
    case Role::Parameter:
      return type.dtype != DType::Size && !type.quantization;
    case Role::Size:
      return type.dtype == DType::Size;
    case Role::Any:
      break;
  }
  return true;
}

void check_operands(const NodeSpec& spec, const OpDef& def) {
  const bool open_ended = !def.operands.empty() && def.operands.back().count == Count::Many;
  if (!open_ended && spec.operands.size() > def.operands.size()) {
    fail("it has {} operands, and takes at most {}", spec.operands.size(), def.operands.size());
  }
  for (size_t i = 0; i < std::max(spec.operands.size(), def.operands.size()); ++i) {
    const auto& [name, role, count] = def.operand(i);
    const bool listed = i < spec.operands.size();
    const Node* operand = listed ? spec.operands[i] : nullptr;
    if (!operand && (count == Count::One || (count == Count::Many && listed))) {
      fail("its operand '{}' is missing", name);
    }
    if (operand && (operand->is(Op::Output) || !fits(operand->type(), role, spec))) {
      fail("its operand '{}' cannot be {}", name, to_string(operand->type()));
    }
  }
}

void check_attributes(const NodeSpec& spec, const OpDef& def) {
  for (const auto& [name, value] : spec.attributes) {
    if (name == std::get<0>(attrs::KeptFloat::fields()).name) continue;
    const auto found = std::ranges::find(def.attributes, name, &ops::AttributeDef::name);
    if (found == def.attributes.end()) fail("it has no attribute '{}'", name);
    if (value.index() != static_cast<size_t>(found->kind))
      fail("its '{}' is of the wrong kind", name);
  }
  for (const auto& [name, kind, required] : def.attributes) {
    if (required && !spec.attributes.has(name)) fail("its attribute '{}' is missing", name);
  }
  const Attributes& attributes = spec.attributes;
  attributes.as<attrs::KeptFloat>();
  const auto check_bits = [](std::string_view name, int64_t bits) {
    if (bits < 2 || bits > 8) fail("its '{}' is {}, not from 2 to 8", name, bits);
  };
  if (attributes.has(&attrs::Marker::bits))
    check_bits("bits", attributes.get(&attrs::Marker::bits));
  check_bits("weight_bits", attributes.get(&attrs::WeightScheme::bits));
  check_bits("token_bits", attributes.get(&attrs::TokenScheme::bits));
  const auto check_expr = [&](std::string_view name, auto member) {
    if (attributes.has(member) &&
        Expr::parse(attributes.get(member)).operand_count() > spec.operands.size())
      fail("its '{}' names an operand that it does not have", name);
  };
  check_expr("call", &attrs::Call::call);
  check_expr("structure", &attrs::Output::structure);
}

Shape infer_shape(const NodeSpec& spec) {
  llvm::SmallVector<ops::ShapeQuery::Operand, 4> operands(spec.operands.size());
  for (const auto [operand, node] : llvm::zip_equal(operands, spec.operands)) {
    if (node) operand = {&node->type().shape, node->constant_size()};
  }
  return definition(spec.op).infer_shape({operands, spec.attributes, spec.type.shape});
}

/// What holds for single ops, beyond their rows in the table.
void check_result(const NodeSpec& spec, const Type& type) {
  const OpDef& def = definition(spec.op);
  if (spec.quantized || spec.op == Op::Quantize || type.is_per_token()) {
    const bool gives_float_alone =
        def.rule == QuantRule::Stored || def.rule == QuantRule::Internal || reads_tokens(spec);
    const bool fits_form = type.is_float() ? gives_float_alone || def.accumulates()
                           : type.is_per_token()
                               ? spec.op == Op::Quantize
                               : type.is_quantized_activation() && !gives_float_alone;
    if (!fits_form) fail("it cannot give {}", to_string(type));
  }
  const auto is_float = [](const Node* operand) { return operand->type().is_float(); };
  if ((spec.op == Op::Attention || spec.op == Op::Quantize) &&
      !llvm::all_of(spec.operands, is_float))
    fail("its operands must be float32");
  const auto is_float_or_weight = [&](const Node* operand) {
    return !operand || is_float(operand) || operand->type().quantization;
  };
  if (spec.op == Op::Recurrent && !llvm::all_of(spec.operands, is_float_or_weight))
    fail("its operands must be float32");
  if (spec.op == Op::Quantize && spec.operands.size() > 1 && !type.is_per_token())
    fail("only tokens can have a centre");
  if (spec.op == Op::Pointwise && spec.quantized &&
      spec.attributes.get(&attrs::Pointwise::table).shape() != Shape{256}) {
    fail("its table does not have 256 entries");
  }
  if (spec.op == Op::Dequantize && !spec.operands[0]->type().is_per_token())
    spec.operands[0]->type().quant();
  if (spec.op == Op::Constant) element_count(type.shape);
  if (spec.op == Op::Constant && spec.attributes.has(&attrs::Constant::value)) {
    const auto& value = spec.attributes.get(&attrs::Constant::value);
    if (value.dtype() != type.dtype || value.shape() != type.shape)
      fail("its value is not of its type");
  }
}

}  // namespace

Type infer_type(const NodeSpec& spec) {
  const OpDef& def = definition(spec.op);
  if (spec.quantized && !def.has_quantized_form()) fail("it has no quantized form");
  if (spec.activation != Activation::None && !def.takes_activation) fail("it takes no activation");
  check_operands(spec, def);
  check_attributes(spec, def);

  Type type;
  if (spec.quantized || def.result == ResultType::Declared) type = spec.type;
  if (def.result == ResultType::LikeInput && !spec.quantized) type = spec.operands[0]->type();
  if (def.result == ResultType::LikeLast) type = spec.operands.back()->type();
  if (def.result == ResultType::Bool) type.dtype = DType::Bool;
  if (def.result == ResultType::Int) type.dtype = DType::I64;
  if (def.result == ResultType::Size) type.dtype = DType::Size;
  type.shape = infer_shape(spec);
  type.validate();
  check_result(spec, type);
  return type;
}

void verify(const Graph& graph) {
  if (graph.begin() == graph.end() || !graph.output().is(Op::Output)) {
    fail("the graph does not end with an output");
  }
  llvm::DenseMap<const Node*, size_t> uses;
  for (const Node& node : graph) {
    at_place(node.describe(), [&] {
      if (node.is(Op::Output) && &node != &graph.output()) fail("it is not the last node");
      for (const Node* operand : node.operands()) {
        if (!operand) continue;
        if (!uses.contains(operand)) fail("it uses a value before that exists");
        ++uses[operand];
      }
      // A rewrite may have made an operand's shape better known than the node's says.
      const Type inferred = infer_type(node.spec());
      if (inferred.dtype != node.type().dtype ||
          inferred.quantization != node.type().quantization ||
          !node.type().admits(inferred.shape)) {
        fail("its type is {}, but should be {}", to_string(node.type()), to_string(inferred));
      }
    });
    uses[&node] = 0;
  }
  for (const Node& node : graph) {
    if (uses[&node] != node.users().size()) fail("{}: its use list is wrong", node.describe());
  }
}

}  // namespace qatc::ir
