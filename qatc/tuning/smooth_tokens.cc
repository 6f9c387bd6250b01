#include "qatc/tuning/smooth_tokens.h"

#include <llvm/ADT/MapVector.h>

#include "compiler/eval/evaluator.h"
#include "compiler/eval/token_ops.h"
#include "compiler/ir/rounding.h"
#include "compiler/support/log.h"
#include "qatc/progress.h"
#include "qatc/tuning/change_basis.h"
#include "qatc/tuning/fit_weights.h"
#include "qatc/tuning/reduce_range.h"
#include "runtime/base/hadamard.h"

namespace qatc::tuning {
namespace {

using ir::Node;
using ir::Op;

/// Layers that must have the same basis: those that read one value, or the embeddings of one table.
struct Group {
  std::vector<Node*> layers;
  TokenSample sample;  ///< Of what they read, or of the rows that they give.

  int64_t channels() const { return layers[0]->operand(1)->type().shape[1]; }
  bool can_rotate() const { return channels() % kHadamardOrder == 0; }
};

struct Table : Group {
  const Node* head = nullptr;  ///< The linear layer whose weight it is too.
};

/// A weight that is shared is stored once, and so must stay the same for all its users.
std::vector<Table> tables_of(ir::Graph& graph) {
  std::vector<Table> tables;
  for (const Node& first : graph) {
    if (!first.is(Op::Embedding) || !first.has(&attrs::WeightScheme::bits)) continue;
    Table table;
    std::vector<const Node*> others;
    for (Node* layer : layers_with_weight_of(graph, first))
      layer->is(Op::Embedding) ? table.layers.push_back(layer) : others.push_back(layer);
    if (others.size() == 1) table.head = others[0];
    if (table.layers[0] == &first && others.size() <= 1) tables.push_back(std::move(table));
  }
  return tables;
}

std::optional<BasisTrial> choose_basis(const Group& readers, TokenThresholds thresholds) {
  std::optional<BasisSearch> search;  // Some layers have no basis to try.
  std::optional<BasisTrial> chosen;
  const auto consider = [&](bool rotates, double threshold) {
    if (threshold == 0) return;
    if (!search) search.emplace(readers.layers, readers.sample);
    const BasisTrial trial = search->best(rotates);
    const bool is_worth = trial.error < threshold * (chosen ? chosen->error : 1);
    log_debug(sformat("  {}: {} leaves {:.0f}% of its error; {}", readers.layers[0]->describe(),
                      rotates ? "rotating" : "smoothing", 100 * trial.error,
                      is_worth ? "kept" : "undone"));
    if (is_worth) chosen = trial;
  };
  if (have_own_norm(readers.layers)) {
    consider(false, thresholds.in_norm);
  } else if (!readers.can_rotate() && readers.layers[0]->is(Op::Linear)) {
    consider(false, thresholds.multiplied);
  }
  const bool is_large = is_large_token_layer(*readers.layers[0]);
  if (readers.can_rotate())
    consider(true, is_large ? thresholds.rotated_large : thresholds.rotated);
  return chosen;
}

class Smoother {
 public:
  explicit Smoother(ir::Graph& graph) : graph_(graph) {
    for (Node& node : graph) {
      if ((node.is(Op::Linear) || node.is(Op::Conv2d)) && ir::rounds_tokens(node))
        readers_[&node.input()].layers.push_back(&node);
    }
    if (!readers_.empty()) tables_ = tables_of(graph);
    readers_.remove_if([&](const auto& entry) { return !may_change(entry.second.layers); });
  }

  bool run(const measure::Batches& batches, TokenThresholds thresholds) {
    if (readers_.empty()) return false;
    Progress progress("smoothing", static_cast<int64_t>(batches.count() + readers_.size()));
    for (size_t i = 0; i < batches.count(); ++i) {
      sample(batches, i);
      progress.advance(1);
    }
    bool changed = false;
    for (const Group& readers : llvm::make_second_range(readers_)) {
      progress.advance(1, readers.layers[0]->source().module());
      changed |= !readers.sample.is_empty() && smooth(readers, thresholds);
    }
    for (const Table& table : tables_) {
      if (table.head || !table.can_rotate()) continue;
      changed |=
          store_in(TokenBasis::without_gains(table.channels(), true), table, thresholds.rotated);
    }
    return changed;
  }

 private:
  const Table* table_tied_to(const Node* layer) const {
    const auto found = std::ranges::find(tables_, layer, &Table::head);
    return found == tables_.end() ? nullptr : &*found;
  }

  bool may_change(std::span<Node* const> layers) const {
    if (layers.size() == 1 && table_tied_to(layers[0])) return true;
    return llvm::all_of(layers, [&](const Node* layer) {
      return layer->op() == layers[0]->op() && may_round_alone(graph_, *layer);
    });
  }

  void sample(const measure::Batches& batches, size_t index) {
    const auto add = [&](Group& group, const Tensor& value) {
      const Node& layer = *group.layers[0];
      const Tensor rows = layer.is(Op::Conv2d)
                              ? rows_of_channels(value)
                              : eval::centred_tokens(value, layer.as<attrs::TokenScheme>().centre)
                                    .reshaped({value.size() / group.channels(), group.channels()});
      const int64_t count =
          ceil_div(TokenSample::kTokensKept, static_cast<int64_t>(batches.count()));
      // Seeded anew, so that a layer's basis does not depend on which others are in float.
      group.sample.add(rows, count, std::mt19937_64(index));
    };
    const auto visit = [&](const Node& node, const Tensor& value) {
      if (value.size() == 0) return;
      if (auto* found = readers_.find(&node); found != readers_.end()) add(found->second, value);
      for (Table& table : tables_) {
        if (llvm::is_contained(table.layers, &node)) add(table, value);
      }
    };
    eval::Interpreter(graph_, batches[index], eval::Markers::Off).run_to(graph_.output(), visit);
  }

  bool smooth(const Group& readers, TokenThresholds thresholds) {
    const Table* table = table_tied_to(readers.layers[0]);
    const std::optional<BasisTrial> chosen = choose_basis(readers, thresholds);
    // A tied table may lose a little, if its head gains much.
    if (!chosen || (table && !store_in(chosen->basis, *table, 1 / std::sqrt(chosen->error))))
      return false;
    change_basis(graph_, readers.layers, chosen->basis);
    return true;
  }

  bool store_in(const TokenBasis& basis, const Table& table, double threshold) {
    if (table.sample.is_empty()) return false;
    const double error = table_error(*table.layers[0], table.sample, basis);
    const bool is_worth = error < threshold;
    log_debug(sformat("  {}: a new basis leaves {:.0f}% of its error; {}",
                      table.layers[0]->describe(), 100 * error, is_worth ? "kept" : "undone"));
    if (is_worth) change_table_basis(graph_, table.layers, basis);
    return is_worth;
  }

  ir::Graph& graph_;
  std::vector<Table> tables_;
  llvm::MapVector<const Node*, Group> readers_;  // By what they read.
};

}  // namespace

bool smooth_tokens(ir::Graph& graph, const measure::Batches& batches, TokenThresholds thresholds) {
  return Smoother(graph).run(batches, thresholds);
}

}  // namespace qatc::tuning
