#include "qatc/tuning/smooth_tokens.h"

#include <llvm/ADT/MapVector.h>
#include <llvm/ADT/Sequence.h>

#include <random>

#include "compiler/eval/evaluator.h"
#include "compiler/eval/integer_ops.h"
#include "compiler/eval/math.h"
#include "compiler/eval/token_ops.h"
#include "compiler/ir/rounding.h"
#include "passes/parameters.h"
#include "passes/weight_scales.h"

namespace qatc::tuning {
namespace {

using namespace math;

using ir::Node;
using ir::Op;

constexpr int64_t kMostSamples = 32;
constexpr int64_t kTokensTried = 1024;
/// SmoothQuant's migration strengths to try. All are below 1, because new data has other channel
/// sizes than the samples.
constexpr float kStrengths[] = {0.25F, 0.4F, 0.55F};
/// The error must fall to this share, since a multiply takes time, and few tokens are tried.
constexpr double kWorthChanging = 0.85;

Tensor linear(const Tensor& x, const Tensor& weight) { return matmul(x, transposed(weight)); }

void add_squares(std::span<const float> rows, std::vector<double>& sums) {
  for (size_t i = 0; i < rows.size(); ++i) sums[i % sums.size()] += double{rows[i]} * rows[i];
}

/// The layers that read one value, and some of its tokens less their centre.
class Readers {
 public:
  std::vector<Node*> layers;

  void sample(const Tensor& value, int64_t count, std::mt19937_64& random) {
    const Tensor centred = eval::centred_tokens(value, layers[0]->as<attrs::TokenScheme>().centre);
    std::vector<int64_t> all, rows;
    llvm::append_range(all, llvm::seq(value.size() / channels()));
    std::ranges::sample(all, std::back_inserter(rows), count, random);
    for (const int64_t row : rows)
      llvm::append_range(tokens_, centred.values<float>().subspan(row * channels(), channels()));
  }

  /// The gain for each channel, or nothing if no gains lower the error enough.
  std::optional<Tensor> best_gains() const {
    std::optional<Tensor> best;
    double least = kWorthChanging * error(gains(0));
    for (const float strength : kStrengths) {
      const Tensor candidate = gains(strength);
      if (const double found = error(candidate); found < least) {
        least = found;
        best = candidate;
      }
    }
    return best;
  }

 private:
  int64_t channels() const { return layers[0]->operand(1)->type().shape[1]; }

  Tensor gains(float strength) const {
    std::vector<double> inputs(channels()), weights(channels());
    add_squares(tokens_, inputs);
    for (const Node* layer : layers)
      add_squares(layer->operand(1)->value().values<float>(), weights);
    // A channel that is quiet here, or that few weights read, must not be blown up or wiped out.
    for (std::vector<double>* squares : {&inputs, &weights}) {
      std::vector<double> sorted = *squares;
      std::ranges::sort(sorted);
      const double median = sorted[sorted.size() / 2];
      for (double& square : *squares) square = median > 0 ? std::max(square / median, 0.25) : 1;
    }
    Tensor result(DType::F32, {channels()});
    for (auto [gain, input, weight] : llvm::zip_equal(result.values<float>(), inputs, weights))
      gain = static_cast<float>(std::pow(weight / input, strength / 2));
    return result;
  }

  /// The sum over the layers of their squared error, as a share of their result's power.
  double error(const Tensor& gains) const {
    const Tensor x =
        Tensor::borrow(DType::F32, {std::ssize(tokens_) / channels(), channels()}, tokens_.data());
    double total = 0;
    for (const Node* layer : layers) {
      const Tensor& exact = layer->operand(1)->value();
      const Tensor weight = exact / gains;
      const Tensor no_bias(DType::F32, {weight.shape()[0]});
      const Quantization q{
          passes::weight_scales(weight, no_bias, 1, layer->as<attrs::WeightScheme>())};
      const Tensor expected = linear(x, exact);
      const Tensor found =
          linear(eval::Tokens::of(x * gains, layer->get(&attrs::TokenScheme::bits)).dequantized(),
                 eval::dequantize(passes::round_weights(weight, q), q));
      double noise = 0, power = 0;
      for (const auto [right, actual] :
           llvm::zip_equal(expected.values<float>(), found.values<float>())) {
        noise += double{actual - right} * (actual - right);
        power += double{right} * right;
      }
      total += power > 0 ? noise / power : 0;
    }
    return total;
  }

  std::vector<float> tokens_;
};

/// A layer norm that nothing else reads takes the gains into its own, and saves a multiply.
Node& multiplied(ir::Graph& graph, Node& value, size_t readers, const Tensor& gains) {
  const auto needs_elements = [](const Node* user) { return !user->is(Op::SizeOf); };
  if (value.is(Op::LayerNorm) && passes::has_own_parameters(value) &&
      value.operand(1)->type().shape == gains.shape() &&
      std::cmp_equal(llvm::count_if(value.users(), needs_elements), readers)) {
    for (const size_t operand : llvm::seq<size_t>(1, value.operands().size()))
      passes::set_parameter(graph, value, operand, value.operand(operand)->value() * gains);
    return value;
  }
  Node& place = *std::next(value.getIterator());
  Node& product = *graph.insert_before(
      place, {.op = Op::Binary,
              .operands = {&value, graph.insert_before(place, ir::NodeSpec::constant(gains))},
              .attributes = attrs::Binary{ops::Binary::Mul},
              .source = value.source()});
  graph.set_attribute(product, attrs::KeptFloat{"it moves outliers into the next weights"});
  return product;
}

}  // namespace

bool smooth_tokens(ir::Graph& graph, const measure::Batches& batches) {
  llvm::MapVector<const Node*, Readers> groups;
  for (Node& node : graph) {
    if (node.is(Op::Linear) && ir::rounds_tokens(node))
      groups[&node.input()].layers.push_back(&node);
  }
  // A weight that is shared, as a tied table is, must stay the same for all its users.
  groups.remove_if([](const auto& group) {
    return !llvm::all_of(group.second.layers,
                         [](const Node* layer) { return passes::has_own_parameters(*layer); });
  });
  if (groups.empty()) return false;

  const measure::Batches some = batches.spread(kMostSamples);
  std::mt19937_64 random(0);
  const auto sample = [&](const Node& node, const Tensor& value) {
    if (auto* group = groups.find(&node); group != groups.end())
      group->second.sample(value, ceil_div(kTokensTried, static_cast<int64_t>(some.count())),
                           random);
  };
  for (size_t i = 0; i < some.count(); ++i)
    eval::Interpreter(graph, some[i], eval::Markers::Off).run_to(graph.output(), sample);

  bool changed = false;
  for (const Readers& readers : llvm::make_second_range(groups)) {
    const std::optional<Tensor> gains = readers.best_gains();
    if (!gains) continue;
    Node& input = multiplied(graph, readers.layers[0]->input(), readers.layers.size(), *gains);
    for (Node* layer : readers.layers) {
      graph.set_operand(*layer, 0, input);
      passes::set_parameter(graph, *layer, 1, layer->operand(1)->value() / *gains);
      if (const auto centre = layer->as<attrs::TokenScheme>().centre)
        graph.set_attribute(*layer, &attrs::TokenScheme::centre, (*centre * *gains).dense());
    }
    changed = true;
  }
  return changed;
}

}  // namespace qatc::tuning
