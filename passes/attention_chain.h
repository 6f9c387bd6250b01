#pragma once

#include "compiler/ir/graph.h"

namespace qatc::passes {

/// An attention as a model spells it: the ops from the product of queries and keys, over a softmax,
/// to the product with the values.
struct AttentionChain {
  /// A factor or a term, and which of its operands the scores come through.
  struct Link {
    enum class Kind : uint8_t {
      Scalar,  ///< A factor for all scores.
      Gain,    ///< A factor for each head.
      Bias,
      Fill,   ///< A `where` with a very low number.
      Floor,  ///< A maximum with such a number.
    };

    Kind kind;
    ir::Node* node;
    size_t through;
    ir::Node* reshape = nullptr;  ///< The last one before it in the chain.

    bool is_factor() const { return kind == Kind::Scalar || kind == Kind::Gain; }
    /// What it multiplies by or adds, or the condition of a fill. A pointwise op has none.
    ir::Node* other() const { return node->operand(kind == Kind::Fill ? 0 : 1 - through); }
  };

  std::vector<ir::Node*> nodes;      ///< From the first product to the last.
  std::vector<Link> factors, terms;  ///< All factors come first.
  double dropout = 0;

  /// The chain whose last product is `mix`. If there is a softmax but no chain, `refusal` says why.
  static std::optional<AttentionChain> ending_in(ir::Node& mix, std::string& refusal);

  ir::Node& product() const { return *nodes.front(); }
  ir::Node& mix() const { return *nodes.back(); }
  /// The scores and the weights, which have a matrix for each head.
  llvm::ArrayRef<ir::Node*> squares() const { return llvm::ArrayRef(nodes).drop_back(); }
  bool has_reshapes() const;

  /// The reshape in whose order of heads the last term is added, or null for the product's own.
  ir::Node* grouping() const;
  /// Whether a term broadcasts in that order of heads as it does in its own.
  bool fits_grouping(const Link& term) const;
};

/// The last products of the `wanted` chains whose reshapes only regroup the heads, as from
/// [batch * heads] to [batch, heads]. Dynamic extents are judged by the inputs' examples.
llvm::DenseSet<const ir::Node*> find_regrouped_attentions(
    ir::Graph& graph, llvm::function_ref<bool(const AttentionChain&)> wanted);

/// `node` as a link, if it only multiplies or divides one operand by a scalar.
std::optional<AttentionChain::Link> as_scalar_factor(ir::Node& node);

/// Whether it is a fixed number that hides a score when it is added to it.
bool is_very_low(const ir::Node& node);

/// What a pointwise op multiplies by, if that is all it does.
std::optional<double> factor_of(const ir::Node& node);

}  // namespace qatc::passes
