// What the tests of passes share: text in, passes, structure and numbers out.
#pragma once

#include "compiler/ir/text.h"
#include "passes/config.h"
#include "tests/support/catch.h"
#include "tests/support/random.h"

namespace qatc::test {

/// Parses a graph. A constant without a value gets seeded noise; a variance, from 0.5 to 1.5.
ir::Graph graph_of(std::string_view text);

/// A copy of `graph` after the passes, whose names have commas between them.
ir::Graph after(const ir::Graph& graph, std::string_view passes, const QConfigMapping& config = {});

/// The ops of a graph with spaces between them, but for its inputs, constants and output.
std::string ops_of(const ir::Graph& graph);

/// The node of this op that comes `index`th.
const ir::Node& find(const ir::Graph& graph, std::string_view op, int index = 0);

/// Seeded noise for each input. A dynamic extent is 3 on the first axis, and 9 on the others.
std::vector<Tensor> inputs_for(const ir::Graph& graph);

/// How close the outputs of two graphs are on those inputs, in dB: the worst of them.
double closeness(const ir::Graph& expected, const ir::Graph& actual);

/// The graph after prepare's passes, with min-max ranges from those inputs.
ir::Graph calibrated(const ir::Graph& graph, const QConfigMapping& config = {});

constexpr QConfig kStatic{.activations = Activations::Static};

/// Two convs with batch norms and a residual add, then pooling and a linear layer.
constexpr std::string_view kResidualNet = R"(
  %x = input() {name="x"} : float32[?,4,?,?]
  %w = constant() : float32[4,4,3,3]
  %w2 = constant() : float32[4,4,3,3]
  %g = constant() : float32[4]
  %var = constant() {name="variance"} : float32[4]
  %c1 = conv2d(%x, %w) {padding=[1,1]} at ["block.conv1"]
  %n1 = batch_norm(%c1, %g, %g, %g, %var) {eps=1e-5, momentum=0.1} at ["block.bn1"]
  %r1 = relu(%n1) at ["block.relu"]
  %c2 = conv2d(%r1, %w2) {padding=[1,1]} at ["block.conv2"]
  %n2 = batch_norm(%c2, %g, %g, %g, %var) {eps=1e-5, momentum=0.1} at ["block.bn2"]
  %sum = add(%n2, %x) at ["block"]
  %r2 = relu(%sum) at ["block.relu"]
  %pool = adaptive_avg_pool2d(%r2) {size=[1,1]} at ["pool"]
  %flat = flatten(%pool) {first=1, last=3}
  %fw = constant() : float32[5,4]
  %fb = constant() : float32[5]
  %fc = linear(%flat, %fw, %fb) at ["fc"]
  output(%fc))";

}  // namespace qatc::test
