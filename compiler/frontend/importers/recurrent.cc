// LSTM, GRU and RNN, and their cells. Each layer and direction is one `recurrent` node.

#include "compiler/frontend/importers/importers.h"

namespace qatc::frontend {
namespace {

using ops::Cell;

struct Weights {
  Node *input, *hidden, *input_bias, *hidden_bias, *projection;
};

/// A layer's output, [steps, batch, outputs], and then its last states, each [1, batch, width].
Nodes run_layer(const Arguments& args, Cell cell, Node* x, const Weights& weights,
                const Nodes& states) {
  for (const Node* each : {weights.input, weights.hidden, weights.input_bias, weights.hidden_bias,
                           weights.projection}) {
    Arguments::require(!each || !args->depends_on_input(each), "its weights depend on the input");
  }
  Arguments::require(!weights.input_bias == !weights.hidden_bias, "it has one bias of two");
  Node* all = args->add({Op::Recurrent,
                         {x, weights.input, weights.hidden, weights.input_bias, weights.hidden_bias,
                          states[0], states.size() > 1 ? states[1] : nullptr, weights.projection},
                         attrs::Recurrent{cell}});
  Nodes results;
  Node* start = args->size(0);
  const auto take = [&](Node* steps, int64_t width) {
    const Nodes sizes = {steps, args->size_of(x, 1), args->size(width)};
    Node* end = args->arithmetic(SizeFunction::Add, start, args->product(sizes));
    results.push_back(args->reshape(args->slice(all, 0, std::exchange(start, end), end), sizes));
  };
  const Shape& hidden = weights.hidden->type().shape;
  take(args->size_of(x, 0), hidden[1]);
  take(args->size(1), hidden[1]);
  if (cell == Cell::Lstm) take(args->size(1), hidden[0] / ops::gates_of(cell));
  return results;
}

/// The hidden state, and an LSTM's cell state.
Nodes first_states(const Arguments& args) {
  const ir::Expr& given = args["hx"];
  if (given.kind != ir::Expr::Kind::List) return {args.data(given)};
  return {args.data(given.items.at(0)), args.data(given.items.at(1))};
}

Node* joined(const Arguments& args, const Nodes& parts, int64_t axis) {
  return parts.size() == 1 ? parts[0]
                           : args->add({Op::Cat, {parts.begin(), parts.end()}, attrs::Axis{axis}});
}

/// ATen lists the weights of each layer and direction in turn.
std::vector<Weights> stacked_weights(const Arguments& args, int64_t count) {
  const std::vector<ir::Expr>& all = args["params"].items;
  const bool has_biases = args.flag("has_biases");
  const bool has_projection = std::ssize(all) > count * (has_biases ? 4 : 2);
  auto next = all.begin();
  const auto take = [&](bool is_there) { return is_there ? args.data(*next++) : nullptr; };
  std::vector<Weights> weights;
  while (next != all.end())
    weights.push_back(
        {take(true), take(true), take(has_biases), take(has_biases), take(has_projection)});
  return weights;
}

Nodes run_stack(const Arguments& args) {
  Arguments::require(!args.has("batch_sizes"), "it has no kernel for packed sequences");
  const auto cell = named<Cell>(args.name());
  const int64_t layers = args.integer("num_layers");
  const int64_t directions = args.flag("bidirectional") ? 2 : 1;
  const std::vector<Weights> weights = stacked_weights(args, layers * directions);
  const Nodes first = first_states(args);
  const auto in_order = [&](Node* x) {
    return args.flag("batch_first") ? args->transpose(x, 0, 1) : x;
  };

  Node* x = in_order(args.data());
  std::vector<Nodes> last(first.size());
  for (int64_t layer = 0; layer < layers; ++layer) {
    if (layer > 0 && args.real("dropout") > 0)
      x = args->add({Op::Dropout, {x}, attrs::Dropout{args.real("dropout")}});
    Nodes outputs;
    for (int64_t direction = 0; direction < directions; ++direction) {
      const int64_t index = layer * directions + direction;
      const auto directed = [&](Node* y) {
        return direction == 0 ? y : args->add({Op::Flip, {y}, attrs::Axis{0}});
      };
      Nodes states;
      for (Node* all : first)
        states.push_back(args->slice(all, 0, args->size(index), args->size(index + 1)));
      const Nodes results = run_layer(args, cell, directed(x), weights.at(index), states);
      outputs.push_back(directed(results[0]));
      for (size_t i = 0; i < last.size(); ++i) last[i].push_back(results[1 + i]);
    }
    x = joined(args, outputs, 2);
  }
  Nodes results = {in_order(x)};
  for (const Nodes& states : last) results.push_back(joined(args, states, 0));
  return results;
}

/// A cell is a layer that takes one step.
Nodes run_cell(const Arguments& args) {
  const auto cell = named<Cell>(llvm::StringRef(args.name()).rsplit('_').first);
  Nodes states = first_states(args);
  for (Node*& state : states) state = args->unsqueeze(state, 0);
  Nodes results = run_layer(args, cell, args->unsqueeze(args.data(), 0),
                            {args.parameter("w_ih"), args.parameter("w_hh"), args.parameter("b_ih"),
                             args.parameter("b_hh"), nullptr},
                            states);
  results.erase(results.begin());
  for (Node*& state : results) state = args->squeeze(state, {0});
  return results;
}

template <Nodes (*Run)(const Arguments&)>
Node* one_result(const Arguments& args) {
  return args->result_of(args.item(), [&] { return Run(args); });
}

}  // namespace

Importers recurrent_importers() {
  return {
      {{"gru", "lstm", "rnn_relu", "rnn_tanh"}, one_result<run_stack>},
      {{"gru_cell", "lstm_cell", "rnn_relu_cell", "rnn_tanh_cell"}, one_result<run_cell>},
  };
}

}  // namespace qatc::frontend
