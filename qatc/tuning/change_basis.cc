#include "qatc/tuning/change_basis.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/Sequence.h>

#include "compiler/eval/math.h"
#include "passes/parameters.h"

namespace qatc::tuning {
namespace {

using namespace math;

using ir::Node;
using ir::Op;

/// Adds float ops behind a value, each on the one before.
class Appender {
 public:
  Appender(ir::Graph& graph, Node& value) : graph_(graph), last_(&value) {}

  Node& result() const { return *last_; }
  void rotate(const Tensor& gains) { add(Op::Hadamard, {}, constant(gains)); }
  void permute(Ints order) { add(Op::Permute, attrs::Permute{std::move(order)}); }
  void multiply(const Tensor& gains) {
    add(Op::Binary, attrs::Binary{ops::Binary::Mul}, constant(gains));
  }

 private:
  Node* constant(const Tensor& value) {
    return graph_.insert_before(*last_, ir::NodeSpec::constant(value));
  }

  void add(Op op, Attributes attributes, Node* parameter = nullptr) {
    attributes.set(attrs::KeptFloat{"it evens out the channels of what is rounded"});
    ir::NodeSpec spec{.op = op,
                      .operands = {last_},
                      .attributes = std::move(attributes),
                      .source = last_->source()};
    if (parameter) spec.operands.push_back(parameter);
    last_ = graph_.insert_before(*std::next(last_->getIterator()), std::move(spec));
  }

  ir::Graph& graph_;
  Node* last_;
};

Node& tokens_in(const TokenBasis& basis, std::span<Node* const> layers, ir::Graph& graph) {
  Node& value = layers[0]->input();
  if (!basis.rotates && have_own_norm(layers)) {
    for (const size_t operand : llvm::seq<size_t>(1, value.operands().size()))
      passes::set_parameter(graph, value, operand, value.operand(operand)->value() * basis.gains);
    return value;
  }
  // The permutes cost no copy: a convolution's windows are read with the channels last anyway.
  const bool is_image = layers[0]->is(Op::Conv2d);
  Appender tokens(graph, value);
  if (is_image) tokens.permute({0, 2, 3, 1});
  basis.rotates ? tokens.rotate(basis.gains) : tokens.multiply(basis.gains);
  if (is_image) tokens.permute({0, 3, 1, 2});
  return tokens.result();
}

}  // namespace

bool have_own_norm(std::span<Node* const> layers) {
  const Node& value = layers[0]->input();
  const auto needs_elements = [](const Node* user) { return !user->is(Op::SizeOf); };
  return layers[0]->is(Op::Linear) && value.is(Op::LayerNorm) &&
         passes::has_own_parameters(value) && value.operand(1)->type().rank() == 1 &&
         std::cmp_equal(llvm::count_if(value.users(), needs_elements), layers.size());
}

void change_basis(ir::Graph& graph, std::span<Node* const> layers, const TokenBasis& basis) {
  Node& input = tokens_in(basis, layers, graph);
  for (Node* layer : layers) {
    graph.set_operand(*layer, 0, input);
    passes::set_parameter(graph, *layer, 1, basis.of_weights(layer->operand(1)->value()));
    if (const auto centre = layer->as<attrs::TokenScheme>().centre)
      graph.set_attribute(*layer, &attrs::TokenScheme::centre, basis.of_tokens(*centre));
  }
}

void change_table_basis(ir::Graph& graph, std::span<Node* const> embeddings,
                        const TokenBasis& basis) {
  const Tensor table = basis.of_weights(embeddings[0]->operand(1)->value());
  const Tensor ones = TokenBasis::without_gains(basis.gains.size(), basis.rotates).gains;
  for (Node* embedding : embeddings) {
    const auto users = llvm::to_vector(embedding->users());
    Appender rows(graph, *embedding);
    if (basis.rotates) rows.rotate(ones);
    if (basis.gains != ones) rows.multiply(basis.gains);
    for (Node* user : users) {
      const auto operand = llvm::find(user->operands(), embedding) - user->operands().begin();
      graph.set_operand(*user, operand, rows.result());
    }
    passes::set_parameter(graph, *embedding, 1, table);
  }
}

}  // namespace qatc::tuning
