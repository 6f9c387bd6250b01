#include "compiler/backend/sites.h"

#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/Sequence.h>

#include <nlohmann/json.hpp>

#include "compiler/eval/aten_form.h"
#include "compiler/ir/rounding.h"

namespace qatc::backend {
namespace {

using ir::Node;
using ir::Op;
using ir::QuantRule;
using Json = nlohmann::json;
using Call = frontend::Recording::Call;

bool is_marker(const Node& node) { return node.is(Op::Observe) || node.is(Op::FakeQuant); }

/// Rounding before such an op or after it gives the same numbers. Dropout scales them in training.
bool commutes_with_rounding(const Node& node) {
  return node.def().rule == QuantRule::Inherited && !node.is(Op::Dropout);
}

Json tokens(int32_t top) { return Json::array({"fake_quant_tokens", top}); }
Json queries() { return tokens(UINT8_MAX); }
Json keys(int64_t axis) { return Json::array({"fake_quant_keys", axis}); }
Json values() { return Json::array({"fake_quant_values"}); }

/// What preparing has decided, looked up by the nodes of the imported graph.
class Decisions {
 public:
  explicit Decisions(const ir::Graph& prepared) {
    for (const Node& node : prepared) {
      if (!node.spec().origins.empty()) twins_[node.spec().origins.front()] = &node;
      if (node.is(Op::Attention) && ir::rounds_tokens(node)) {
        scores_.insert(node.spec().origins.front());
        mixes_.insert(node.spec().origins.back());
      }
      if (!is_marker(node) || ir::observes_channels(node)) continue;
      numbers_[&node] = std::ssize(markers);
      markers.push_back(&node);
      if (const auto& origins = node.input().spec().origins;
          !origins.empty() && !ir::observes_mean(node))
        after_[origins.back()] = &node;
    }
    for (const Node& node : llvm::make_filter_range(prepared, ir::observes_channels)) {
      numbers_[&node] = std::ssize(markers);
      markers.push_back(&node);
    }
  }

  /// The prepared node that starts with the work of `node`, or null.
  const Node* twin(const Node& node) const { return twins_.lookup(&node); }

  /// Whether `node` is one of the two products of an attention that rounds its own operands.
  bool attends(const Node& node) const { return scores_.contains(&node) || mixes_.contains(&node); }

  /// What must see an operand of `node` there: the number of an observer; a function of
  /// fake_quant.py that needs none, with its other arguments; or null.
  Json observer_before(const Node& node, size_t index) const {
    if (scores_.contains(&node)) return index == 0 ? queries() : keys(-2);
    if (mixes_.contains(&node)) return index == 1 ? values() : Json();
    if (const Node* layer = twin(node); layer && ir::rounds_tokens(*layer)) {
      if (index > 0 || !layer->is(Op::Linear)) return nullptr;
      if (ir::observes_mean(layer->input())) return numbers_.at(&layer->input());
      return tokens(layer->as<attrs::TokenScheme>().top());
    }
    const Node* at = twin(node) ? twin(node)->operand(index) : nullptr;
    if (!at || node.def().rule == QuantRule::None || commutes_with_rounding(node)) return nullptr;
    while (commutes_with_rounding(*at) || ir::observes_channels(*at)) at = &at->input();
    return is_marker(*at) ? Json(numbers_.at(at)) : nullptr;
  }

  /// The observer that sums the channels of a layer's input, or null.
  Json mean_before(const Node& layer) const {
    const Node& input = twin(layer)->input();
    return ir::observes_channels(input) ? Json(numbers_.at(&input)) : nullptr;
  }

  /// The observer of what `node` gives, or null; and whether nothing needs that unrounded.
  Json observer_after(const Node& node) const {
    const Node* marker = after_.lookup(&node);
    if (!marker) return nullptr;
    return {{"observer", numbers_.at(marker)}, {"rounds", marker->input().users().size() == 1}};
  }

  /// The observer whose scale a layer's input has, or null.
  Json observer_of_input(const Node& layer) const {
    const bool has_scale = layer.def().accumulates() && !ir::rounds_tokens(layer);
    const Node* marker = has_scale ? ir::marker_of(layer.input()) : nullptr;
    return marker ? Json(numbers_.at(marker)) : nullptr;
  }

  std::vector<const Node*> markers;

 private:
  llvm::DenseMap<const Node*, const Node*> twins_, after_;
  llvm::DenseMap<const Node*, int64_t> numbers_;
  llvm::DenseSet<const Node*> scores_, mixes_;
};

/// Describes one ATen call. Most are one op on their own arguments, and the package calls the
/// user's function with those rounded. The rest it takes step by step, as they were imported.
class SiteWriter {
 public:
  SiteWriter(const Call& call, const Decisions& decisions)
      : call_(call), decisions_(decisions), own_(call.nodes.begin(), call.nodes.end()) {
    for (const auto& [position, item] : llvm::enumerate(call.aten.expr.items)) {
      add_argument(item, {position, call.aten.names.at(position), nullptr});
      if (item.kind != ir::Expr::Kind::List) continue;
      for (const auto& [index, inner] : llvm::enumerate(item.items))
        add_argument(inner, {position, call.aten.names[position], index});
    }
  }

  /// Empty if the call rounds none of its operands.
  Json operands() && {
    std::vector<const Node*> rounding;
    llvm::copy_if(call_.nodes, std::back_inserter(rounding), [&](const Node* node) {
      return is_layer(*node) || llvm::any_of(llvm::seq(node->operands().size()), [&](size_t i) {
               return !decisions_.observer_before(*node, i).is_null();
             });
    });
    if (rounding.empty()) return Json::object();
    Json site = {{"name", rounding[0]->describe()}, {"in_place", call_.in_place}};
    const bool is_attention = call_.aten.expr.function() == "aten::scaled_dot_product_attention";
    if (is_attention && decisions_.attends(*rounding[0])) {
      site["operands"] = Json::array();
      for (const auto& [position, rounder] :
           llvm::enumerate(std::array{queries(), keys(-1), values()}))
        site["operands"].push_back({{position, call_.aten.names.at(position), nullptr}, rounder});
    } else if (is_attention &&
               llvm::all_of(rounding, [](const Node* node) { return node->is(Op::MatMul); })) {
      site["attention"] = attention();
    } else if (const auto weights = recurrent_weights(); !weights.empty()) {
      site["operands"] = weights;
    } else if (const auto direct = rounding.size() == 1 ? as_direct(*rounding[0]) : std::nullopt) {
      site.update(*direct);
    } else {
      site["replay"] = step(*call_.results.at(0));
    }
    site["steps"] = std::move(steps_);
    return site;
  }

  /// The observer of what the call gives, or null.
  Json result() const {
    const Node* at = call_.results.size() == 1 && !call_.aten.item ? call_.results[0] : nullptr;
    for (; at && own_.contains(at); at = &at->input()) {
      if (Json found = decisions_.observer_after(*at); !found.is_null()) return found;
      if (!commutes_with_rounding(*at)) break;
    }
    return nullptr;
  }

 private:
  void add_argument(const ir::Expr& item, const Json& place) {
    if (item.kind != ir::Expr::Kind::Operand) return;
    const Node* node = call_.aten.operands.at(item.integer).node;
    if (!node->is(Op::SizeConstant)) arguments_.emplace_back(node, place);
  }

  bool is_layer(const Node& node) const {
    const Node* twin = decisions_.twin(node);
    return twin && twin->has(&attrs::WeightScheme::bits);
  }

  /// The arguments that are `node`.
  std::vector<Json> places_of(const Node* node) const {
    std::vector<Json> places;
    for (const auto& [argument, place] : arguments_) {
      if (argument == node) places.push_back(place);
    }
    return places;
  }

  /// The arguments that are `operand` but for how their elements are arranged.
  std::vector<Json> places_behind(const Node* operand) const {
    while (own_.contains(operand) && commutes_with_rounding(*operand)) operand = &operand->input();
    if (own_.contains(operand)) return {};
    if (auto places = places_of(operand); !places.empty()) return places;
    // The importer has looked through the first argument: see Builder::by_channel.
    return {arguments_.at(0).second};
  }

  /// The site, if rounding the call's arguments is all that `node` needs.
  std::optional<Json> as_direct(const Node& node) {
    const bool has_other_work = llvm::any_of(call_.nodes, [&](const Node* other) {
      return other != &node && decisions_.twin(*other) && !commutes_with_rounding(*other) &&
             other->type().is_float() && !other->is(Op::Constant);
    });
    if (has_other_work && node.def().accumulates()) return std::nullopt;
    // Rounding along an axis does not commute with rearranging, and a window is no argument.
    const bool by_token = decisions_.attends(node) || ir::rounds_tokens(*decisions_.twin(node));
    if (by_token && node.is(Op::Conv2d)) return std::nullopt;
    std::map<Json, Json> observers;
    for (size_t i = 0; i < node.operands().size(); ++i) {
      const Json observer = decisions_.observer_before(node, i);
      if (observer.is_null()) continue;
      const std::vector<Json> places =
          by_token ? places_of(node.operand(i)) : places_behind(node.operand(i));
      if (places.empty()) return std::nullopt;
      for (const Json& place : places) {
        if (observers.try_emplace(place, observer).first->second != observer) return std::nullopt;
      }
    }
    Json site = {{"operands", Json::array()}};
    for (const auto& [place, observer] : observers) site["operands"].push_back({place, observer});
    if (!is_layer(node)) return site;

    const auto bias = llvm::find(call_.aten.names, "bias");
    const bool has_bias = bias != call_.aten.names.end();
    if (places_of(node.operand(1)).size() != 1 || has_bias != node.def().accumulates())
      return std::nullopt;
    if (const Json mean = decisions_.mean_before(node); !mean.is_null())
      site["operands"].push_back({places_behind(&node.input()).at(0), mean});
    site["weight"] = places_of(node.operand(1))[0];
    if (has_bias) site["bias"] = {bias - call_.aten.names.begin(), "bias", nullptr};
    site["layer"] = layer(node);
    return site;
  }

  /// How to round the weights of a call's recurrent layers. Their states cannot be reached.
  Json recurrent_weights() const {
    Json operands = Json::array();
    for (const Node* node : call_.nodes) {
      if (!node->is(Op::Recurrent) || !is_layer(*node)) continue;
      const auto scheme = decisions_.twin(*node)->as<attrs::WeightScheme>();
      const Json rounder = {"quantize_table", scheme.top(), scheme.per_channel, scheme.pair_safe,
                            scheme.power_of_two};
      for (const size_t index : ir::weights_of(*node)) {
        for (const Json& place : places_of(node->operand(index)))
          operands.push_back({place, rounder});
      }
    }
    return operands;
  }

  /// The observers of the query, the key, the probabilities and the value.
  Json attention() const {
    Json observers = Json::array();
    for (const Node* node : call_.nodes) {
      if (!node->is(Op::MatMul)) continue;
      for (const size_t i : {0, 1}) observers.push_back(decisions_.observer_before(*node, i));
    }
    return observers;
  }

  Json layer(const Node& node) {
    const Node& twin = *decisions_.twin(node);
    Json folds = Json::array();
    for (const Node* next : llvm::drop_begin(twin.spec().origins)) {
      const auto operand = [&](size_t i) {
        return next->operand(i) ? step(*next->operand(i)) : Json();
      };
      if (next->is(Op::Affine)) folds.push_back({{"gain", operand(1)}, {"shift", operand(2)}});
      if (!next->is(Op::BatchNorm)) continue;
      folds.push_back({{"statistics", {operand(1), operand(2), operand(3), operand(4)}},
                       {"eps", next->get(&attrs::BatchNorm::eps)},
                       {"module", next->source().module()}});
    }
    const auto scheme = twin.as<attrs::WeightScheme>();
    Json windows;
    if (twin.is(Op::Conv2d) && ir::rounds_tokens(twin)) {
      const auto conv = twin.as<attrs::Conv>();
      windows = {conv.stride, conv.padding, conv.dilation, twin.as<attrs::TokenScheme>().top()};
    }
    return {{"input", decisions_.observer_of_input(twin)},
            {"windows", std::move(windows)},
            {"scheme", {scheme.top(), scheme.per_channel, scheme.pair_safe, scheme.power_of_two}},
            {"folds", std::move(folds)}};
  }

  /// The number of the step that computes `node`.
  Json step(const Node& node) {
    if (const auto known = numbers_.find(&node); known != numbers_.end()) return known->second;
    Json made = describe_step(node);
    steps_.push_back(std::move(made));
    return numbers_[&node] = steps_.size() - 1;
  }

  Json describe_step(const Node& node) {
    if (const auto places = places_of(&node); !places.empty()) return {{"argument", places[0]}};
    QATC_ASSERT(!node.is(Op::Input));
    if (node.is(Op::Constant) && node.has(&attrs::Constant::name))
      return {{"state", node.get(&attrs::Constant::name)}};
    if (node.is(Op::Constant)) {
      const Tensor values = node.value().cast(DType::F64);
      // As text, because JSON has no infinity.
      return {{"values", join(values.values<double>(), " ")},
              {"shape", values.shape()},
              {"dtype", name_of(node.type().dtype)}};
    }
    ir::NodeSpec spec = node.spec();
    Json made = {{"operands", Json::array()}, {"observers", Json::array()}};
    if (own_.contains(&node) && is_layer(node)) {
      made["layer"] = layer(node);
      made["mean"] = decisions_.mean_before(node);
      if (node.def().accumulates())
        spec.operands = {&node.input(), node.operand(1), node.operand(1)};
    }
    for (size_t i = 0; i < spec.operands.size(); ++i) {
      made["operands"].push_back(node.operand(i) ? step(*node.operand(i)) : Json());
      made["observers"].push_back(own_.contains(&node) ? decisions_.observer_before(node, i)
                                                       : Json());
    }
    made["call"] = eval::aten_form(spec).print();
    return made;
  }

  const Call& call_;
  const Decisions& decisions_;
  llvm::DenseSet<const Node*> own_;
  std::vector<std::pair<const Node*, Json>> arguments_;  // Position, name, and index in a list.
  llvm::DenseMap<const Node*, size_t> numbers_;
  Json steps_ = Json::array();
};

Json describe_observer(const Node& marker) {
  const auto [bits, power_of_two, symmetric] = ir::Rounding::of(marker);
  const auto& kind = marker.get(&attrs::Marker::observer);
  const bool counts = kind == "histogram" || kind == "percentile";
  const bool follows_fold = llvm::any_of(marker.input().spec().origins, [](const Node* origin) {
    return origin->is(Op::BatchNorm) || origin->is(Op::Affine);
  });
  return {{"place", marker.input().describe()},
          {"module", marker.source().module()},
          {"kind", kind},
          {"top", (1 << bits) - 1},
          {"power_of_two", power_of_two},
          {"symmetric", symmetric},
          {"meets_ties", power_of_two && follows_fold},
          {"bins", counts ? marker.operand(2)->type().shape.at(0) : 0},
          {"totals", ir::observes_mean(marker) ? marker.operand(2)->type().shape.at(0) : 0},
          {"sums", ir::observes_channels(marker) ? marker.operand(2)->type().shape.at(0) : 0},
          {"axis", ir::observed_axis(marker)}};
}

}  // namespace

ir::Graph graph_for_sites(const frontend::Recording& recording) {
  llvm::DenseSet<const Node*> unseen;
  for (const Call& call : recording.calls) {
    if (!call.site) unseen.insert(call.nodes.begin(), call.nodes.end());
  }
  ir::Graph graph = recording.graph.derive();
  for (Node& node : graph) {
    if (unseen.contains(node.spec().origins.front()) && node.def().rule != QuantRule::None &&
        !commutes_with_rounding(node)) {
      graph.set_attribute(node, &attrs::KeptFloat::reason,
                          "it runs outside Python, where qatc cannot round");
    }
  }
  graph.erase_dead_nodes();
  return graph;
}

Json to_sites(const frontend::Recording& recording, const ir::Graph& prepared) {
  const Decisions decisions(prepared);
  Json observers = Json::array();
  for (const Node* marker : decisions.markers) observers.push_back(describe_observer(*marker));

  // Indexing is several ATen calls under one site. What the last one gives is the site's result.
  std::map<int64_t, Json> found;
  for (const Call& call : recording.calls) {
    if (!call.site) continue;
    Json& site = found.try_emplace(*call.site, Json::object()).first->second;
    SiteWriter writer(call, decisions);
    site["result"] = writer.result();
    site.update(std::move(writer).operands());
  }
  Json sites = Json::object();
  for (auto& [number, site] : found) {
    if (site.size() > 1 || !site["result"].is_null())
      sites[std::to_string(number)] = std::move(site);
  }
  return {{"observers", std::move(observers)}, {"sites", std::move(sites)}};
}

}  // namespace qatc::backend
