#include "passes/keep_wide_values.h"

#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/SetVector.h>

namespace qatc::passes {
namespace {

using ir::Node;
using ir::Op;
using ops::Unary;

bool is_function(const Node& node, std::initializer_list<Unary> functions) {
  return node.is(Op::Pointwise) &&
         llvm::is_contained(functions, node.as<attrs::Pointwise>().function);
}

bool is_binary(const Node& node, std::initializer_list<ops::Binary> functions) {
  return node.is(Op::Binary) && llvm::is_contained(functions, node.get(&attrs::Binary::function));
}

bool is_logarithm(const Node& node) {
  if (!node.is(Op::Pointwise) && !node.is(Op::Aten)) return false;
  return llvm::any_of(
      std::array{"aten::log(", "aten::log10(", "aten::log1p(", "aten::log2("},
      [&](const char* call) { return node.get(&attrs::Call::call).starts_with(call); });
}

bool is_square(const Node& node) {
  const bool multiplies = node.is(Op::Mul) || is_binary(node, {ops::Binary::Mul});
  return is_function(node, {Unary::Square}) || (multiplies && node.operand(0) == node.operand(1));
}

bool only_moves(const Node& node) { return node.def().rule == ir::QuantRule::Inherited; }

bool adds(const Node& node) {
  return node.is(Op::Add) || node.is(Op::Reduce) || is_binary(node, {ops::Binary::Add});
}

/// Its result is about as wide as its widest operand.
bool keeps_width(const Node& node) {
  using enum ops::Binary;
  return only_moves(node) || adds(node) || is_function(node, {Unary::Line, Unary::Divide}) ||
         llvm::is_contained({Op::Mul, Op::Cat, Op::Where, Op::Cast, Op::Affine}, node.op()) ||
         is_binary(node, {Mul, Div});
}

/// Goes back from `value` through the ops that `passes` accepts, and gives those where that ends.
llvm::SetVector<Node*> sources_of(Node& value, bool (*passes)(const Node&)) {
  llvm::SetVector<Node*> seen, sources;
  seen.insert(&value);
  for (size_t next = 0; next < seen.size(); ++next) {
    Node* at = seen[next];
    if (!passes(*at)) {
      sources.insert(at);
      continue;
    }
    for (Node* operand : at->operands()) {
      if (operand && operand->type().is_float()) seen.insert(operand);
    }
  }
  return sources;
}

/// Whether all that reads the elements of `node`, in any arrangement, is `wanted`.
bool is_only_read_by(const Node& node, bool (*wanted)(const Node&)) {
  return llvm::all_of(node.users(), [&](const Node* user) {
    if (user->is(Op::SizeOf)) return true;
    return only_moves(*user) ? is_only_read_by(*user, wanted) : wanted(*user);
  });
}

/// Of the constant that `value` is an arrangement of.
std::span<const float> constant_elements(const Node& value) {
  const Node* at = &value;
  while (only_moves(*at)) at = &at->input();
  const bool is_known = at->is(Op::Constant) && at->type().is_float();
  return is_known ? at->value().values<float>() : std::span<float>();
}

/// With a floor, or a gain, on the way.
bool is_only_for_logarithm(const Node& node) {
  return is_only_read_by(node, [](const Node& reader) {
    const bool guards = is_function(reader, {Unary::Line, Unary::Divide, Unary::Clamp});
    return is_logarithm(reader) || (guards && is_only_for_logarithm(reader));
  });
}

bool is_fourier_transform(const Node& layer) {
  return is_only_read_by(layer, [](const Node& reader) {
    return is_square(reader) && (is_only_read_by(reader, adds) || is_only_for_logarithm(reader));
  });
}

bool is_filter_bank(const Node& layer) {
  if (layer.activation() == Activation::None && is_only_for_logarithm(layer)) return true;
  // A product may have its constant on either side.
  const auto is_bank = [](const Node* operand) {
    const std::span<const float> weights = constant_elements(*operand);
    return !weights.empty() && llvm::all_of(weights, [](float weight) { return weight >= 0; });
  };
  if (llvm::none_of(layer.operands().take_front(2), is_bank)) return false;
  const auto passes = [](const Node& node) {
    return !is_square(node) &&
           (keeps_width(node) || is_function(node, {Unary::Sqrt, Unary::Power, Unary::Clamp}));
  };
  // The magnitude of a complex number is left to LibTorch.
  const auto is_power = [](const Node* node) {
    return is_square(*node) || is_function(*node, {Unary::Abs}) ||
           (node->is(Op::Aten) && llvm::any_of(node->operands(), [](const Node* operand) {
              return operand->type().dtype == DType::C64;
            }));
  };
  return llvm::any_of(layer.data_operands(), [&](Node* input) {
    return llvm::any_of(sources_of(*input, passes), is_power);
  });
}

/// A product that makes angles sums few terms: one for positions times frequencies, and two or
/// three for the Fourier features of a point.
bool has_few_terms(const Node& product) {
  constexpr int64_t kFew = 8;
  const Shape& other = product.operand(1)->type().shape;
  if (other.size() < 2 || (!product.is(Op::MatMul) && llvm::is_contained(other, kDynamic)))
    return false;
  const int64_t terms = product.is(Op::MatMul)
                            ? std::max(product.input().type().shape.back(), other.rbegin()[1])
                            : element_count(std::span(other).subspan(1));
  return terms != kDynamic && terms <= kFew;
}

bool starts_mask(const Node& node) {
  if (node.is(Op::Input)) return node.has(&attrs::KeptFloat::reason);
  if (is_function(node, {Unary::Line})) {
    const double gain = node.get(&attrs::Pointwise::a);
    // A positive gain must be larger to count, because audio is often scaled by 32,768.
    return gain <= kMaskLevel || gain >= 1e6;
  }
  if (!node.is(Op::Constant) ||
      llvm::none_of(node.users(), [](const Node* user) { return keeps_width(*user); }))
    return false;
  const bool is_filled =
      llvm::any_of(node.users(), [](const Node* user) { return user->is(Op::Where); });
  return llvm::any_of(constant_elements(node), [&](float value) {
    return value <= kMaskLevel || (is_filled && -value <= kMaskLevel);
  });
}

constexpr std::string_view kReason = "256 levels cannot hold ";

void keep(ir::Graph& graph, Node& node, std::string_view what) {
  if (node.def().rule != ir::QuantRule::None && node.type().is_float() &&
      !node.has(&attrs::KeptFloat::reason))
    graph.set_attribute(node, attrs::KeptFloat{sformat("{}{}", kReason, what)});
}

}  // namespace

void keep_wide_values(ir::Graph& graph) {
  llvm::DenseSet<const Node*> masked;
  for (Node& node : graph) {
    if (is_logarithm(node)) keep(graph, node, "what goes into a logarithm");
    if (node.def().accumulates() && (is_fourier_transform(node) || is_filter_bank(node)))
      keep(graph, node, "a spectrum");

    if (is_function(node, {Unary::Sin, Unary::Cos})) {
      keep(graph, node, "an angle");
      for (Node* source : sources_of(node.input(), keeps_width)) {
        if (source->def().accumulates() && has_few_terms(*source)) keep(graph, *source, "an angle");
      }
    }

    const auto is_masked = [&](const Node* operand) { return masked.contains(operand); };
    if (starts_mask(node) || (keeps_width(node) && llvm::any_of(node.operands(), is_masked))) {
      masked.insert(&node);
      keep(graph, node, "a huge mask and the values beside it");
    }
  }
}

bool holds_wide_values(const Node& node) {
  return node.get(&attrs::KeptFloat::reason).starts_with(kReason);
}

void mark_as_mask(ir::Graph& graph, Node& input) {
  graph.set_attribute(input, attrs::KeptFloat{"it is a mask"});
}

}  // namespace qatc::passes
