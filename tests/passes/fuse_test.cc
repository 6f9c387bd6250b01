#include "tests/support/graphs.h"

namespace qatc::test {
namespace {

ir::Graph with_conv(const std::string& body) {
  return graph_of(R"(%x = input() {name="x"} : float32[?,4,4,4]
                     %w = constant() : float32[4,4,1,1]
                     %m = constant() : float32[4,4]
                     %v = constant() {name="variance"} : float32[4]
                     %c = conv2d(%x, %w)
                  )" +
                  body);
}

std::string fused(const std::string& body) {
  const ir::Graph graph = with_conv(body);
  CHECK(std::isinf(closeness(graph, after(graph, "fuse"))));
  return ops_of(after(graph, "fuse"));
}

TEST_CASE("fuse joins conv, batch norm and ReLU, and keeps their places") {
  const ir::Graph graph = graph_of(kResidualNet);
  const ir::Graph result = after(graph, "fuse");
  CHECK(ops_of(result) == "conv2d_bn_relu conv2d_bn add_relu adaptive_avg_pool2d flatten linear");
  CHECK(join(find(result, "conv2d_bn_relu").source().modules, " ") ==
        "block.conv1 block.bn1 block.relu");
  CHECK(std::isinf(closeness(graph, result)));
}

TEST_CASE("fuse knows the shorter forms") {
  CHECK(fused("%r = relu6(%c)\noutput(%r)") == "conv2d_relu6");
  CHECK(fused("%n = batch_norm(%c, none, none, %v, %v) {eps=0.5}\noutput(%n)") == "conv2d_bn");
  CHECK(fused("%n = batch_norm(%x, %v, %v, %v, %v) {eps=0.5}\n%r = relu(%n)\noutput(%r)") ==
        "batch_norm_relu");
}

TEST_CASE("fuse leaves a value that is used twice") {
  CHECK(fused("%n = batch_norm(%c, %v, %v, %v, %v) {eps=0.5}\n%s = add(%n, %c)\noutput(%s)") ==
        "conv2d batch_norm add");
  CHECK(fused("%r = relu(%c)\noutput(%r, %c)") == "conv2d relu");
}

TEST_CASE("fuse does not move a batch norm before a ReLU") {
  CHECK(fused("%r = relu(%c)\n%n = batch_norm(%r, %v, %v, %v, %v) {eps=0.5}\noutput(%n)") ==
        "conv2d_relu batch_norm");
}

TEST_CASE("fuse leaves a batch norm over another axis than the linear layer's") {
  CHECK(fused("%l = linear(%x, %m)\n%n = batch_norm(%l, %v, %v, %v, %v) {eps=0.5}\noutput(%n)") ==
        "linear batch_norm");
}

}  // namespace
}  // namespace qatc::test
