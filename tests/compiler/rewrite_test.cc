#include "compiler/rewrite/matcher.h"
#include "compiler/rewrite/pass_manager.h"
#include "compiler/rewrite/rewriter.h"
#include "tests/support/graphs.h"

namespace qatc::rewrite {
namespace {

using ir::Node;
using ir::Op;

ir::Graph chain() {
  return ir::parse(R"(%x = input() {name="x"} : float32[2]
                      %a = relu(%x)
                      %b = relu6(%a)
                      %c = add(%b, %a)
                      output(%c))");
}

TEST_CASE("a matcher looks at ops and operands, and captures") {
  const ir::Graph graph = chain();
  Node& sum = graph.output().input();
  Node* inner = nullptr;
  CHECK(op(Op::Add).of(op(Op::Relu6).of(any().as(inner))).matches(sum));
  CHECK(inner == &test::find(graph, "relu"));
  CHECK(!op(Op::Add).of_all(op(Op::Relu6)).matches(sum));
  CHECK(!any().of(any()).matches(inner->input()));
}

TEST_CASE("replacing a node erases what only it needed") {
  ir::Graph graph = chain();
  apply_once(graph, {[](Node& node, Rewriter& rewriter) {
               if (node.is(Op::Add)) rewriter.replace(*node.operand(1));
             }});
  CHECK(test::ops_of(graph) == "relu");
}

TEST_CASE("greedy rewriting offers new nodes to the patterns") {
  const Pattern to_relu = [](Node& node, Rewriter& rewriter) {
    if (node.is(Op::Relu6)) rewriter.replace({Op::Relu, {&node.input()}});
  };
  const Pattern drop_relu = [](Node& node, Rewriter& rewriter) {
    if (node.is(Op::Relu)) rewriter.replace(node.input());
  };
  ir::Graph once = chain();
  ir::Graph greedily = chain();
  apply_once(once, {to_relu, drop_relu});
  apply_greedily(greedily, {to_relu, drop_relu});
  CHECK(test::ops_of(once) == "relu add");
  CHECK(test::ops_of(greedily) == "add");
}

TEST_CASE("the pass manager stops where asked, and names a pass that breaks the graph") {
  const PassManager passes({{"harmless", [](ir::Graph&) {}}, {"vandal", [](ir::Graph& graph) {
                                                                graph.set_operand(
                                                                    *std::next(graph.begin()), 0,
                                                                    graph.output().input());
                                                              }}});
  ir::Graph graph = chain();
  passes.run(graph, "harmless");
  try {
    passes.run(graph);
    FAIL("the broken graph went unnoticed");
  } catch (const std::logic_error& error) {
    CHECK_CONTAINS(error.what(), "the pass 'vandal' broke the graph");
  }
}

}  // namespace
}  // namespace qatc::rewrite
