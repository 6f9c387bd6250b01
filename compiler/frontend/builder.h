#pragma once

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/DenseSet.h>

#include <functional>

#include "compiler/ir/expr.h"
#include "compiler/ir/graph.h"

namespace qatc::frontend {

using ops::Binary;
using ops::Comparison;
using ops::Reduction;
using ops::Unary;

/// The graph that an importer is writing, and the small steps that importers are made of.
class Builder {
 public:
  using Node = ir::Node;
  using Nodes = std::vector<Node*>;
  using Transform = std::function<Node*(Node*)>;

  /// Appends a node that comes from `source`.
  Node* add(ir::NodeSpec spec);
  bool depends_on_input(const Node* node) const { return dynamic_.contains(node); }
  /// Whether it depends on the inputs' elements, and not only on their sizes.
  bool depends_on_elements(const Node* node) const { return from_elements_.contains(node); }
  /// The last node so far, and a way to forget the checks that came after such a one.
  Node* last() { return &*std::prev(graph_.end()); }
  void drop_checks_after(Node* node);
  const ir::Graph& graph() const { return graph_; }
  /// With the nodes that nothing uses.
  ir::Graph finish() && { return std::move(graph_); }

  // Sizes. Each is made once, and those that are known are constants.
  Node* size(int64_t value);
  Node* size_of(Node* tensor, int64_t axis);
  Nodes sizes_of(Node* tensor);
  Node* arithmetic(SizeFunction function, Node* a, Node* b);
  Node* product(llvm::ArrayRef<Node*> sizes);
  Node* ceil_div(Node* a, Node* b);
  void check(Node* size, int64_t value);

  // Movement. Axes count from the front.
  Node* reshape(Node* tensor, llvm::ArrayRef<Node*> sizes);
  Node* expand(Node* tensor, llvm::ArrayRef<Node*> sizes);
  Node* flatten(Node* tensor, int64_t first, int64_t last);
  Node* unflatten(Node* tensor, int64_t axis, llvm::ArrayRef<Node*> sizes);
  Node* unsqueeze(Node* tensor, int64_t axis);
  Node* squeeze(Node* tensor, const Ints& axes);
  Node* permute(Node* tensor, const Ints& order);
  Node* transpose(Node* tensor, int64_t a, int64_t b);
  Node* slice(Node* tensor, int64_t axis, Node* start, Node* end, int64_t step = 1);
  Node* pad_with_zeros(Node* tensor, int64_t axis, int64_t before, int64_t after);

  // Picking and writing by positions.
  /// tensor[:, ..., indices[0], indices[1], ...], where the first index is for `axis`.
  Node* index(Node* tensor, int64_t axis, llvm::ArrayRef<Node*> indices, attrs::Index how = {});
  /// As torch.gather.
  Node* gather(Node* tensor, int64_t axis, Node* picks);
  /// 0, 1, ... in the shape of `tensor`. What an op picks from this tells where it reads.
  Node* positions_of(Node* tensor);
  /// `values` broadcasts to `positions`.
  Node* put(Node* tensor, Node* positions, Node* values, std::optional<Binary> combine = {});

  // Numbers.
  Node* scalar(double value, DType dtype = DType::F32);
  /// A size as a tensor without axes.
  Node* boxed(Node* size, DType dtype);
  /// 0, 1, ... up to `count`, along the axis that has `after` more behind it.
  Node* count_to(Node* count, int64_t after = 0);
  Node* cast(Node* tensor, DType dtype);
  Node* binary(Binary function, Node* a, Node* b) {
    return add({ir::Op::Binary, {a, b}, attrs::Binary{function}});
  }
  Node* compare(Comparison function, Node* a, Node* b) {
    return add({ir::Op::Compare, {a, b}, attrs::Compare{function}});
  }
  Node* where(Node* condition, Node* a, Node* b) { return add({ir::Op::Where, {condition, a, b}}); }
  /// `call` is its meaning, and the rest names the runtime's float kernel for it.
  Node* pointwise(Node* tensor, std::string call, Unary function, double a = 0, double b = 0);
  /// a * tensor + b
  Node* line(Node* tensor, double a, double b = 0);
  /// The axes stay, as 1.
  Node* reduce(Reduction function, Node* tensor, Ints axes);

  /// An op on one or three spatial axes is imported as one on images. This turns its result `image`
  /// back, and remembers how.
  Node* restored(Node* image, const Transform& restore);
  /// Takes a step that treats all places of a channel alike. If `tensor` is a restored image, the
  /// step is taken on the image, where it can fuse with the layer before it.
  Node* by_channel(Node* tensor, const Transform& step);

  /// One of the results of a call, which are imported one by one, in order. They come from one run
  /// of `make`, so that they can share their work.
  Node* result_of(int64_t item, const std::function<Nodes()>& make);

  Source source;
  /// The constants that are parameters of the model, and not buffers or literals.
  llvm::DenseSet<const Node*> parameters;
  /// The sizes of the axes that a squeeze kept, and that PyTorch drops wherever they are 1.
  Nodes kept_by_squeeze;

 private:
  Node* with_sizes(ir::Op op, Node* tensor, llvm::ArrayRef<Node*> sizes);

  ir::Graph graph_;
  Nodes results_;  // Of the call that is being imported.
  llvm::DenseSet<const Node*> dynamic_, from_elements_;
  llvm::DenseMap<const Node*, std::pair<Node*, Transform>> images_;
  std::map<std::pair<const Node*, int64_t>, Node*>
      sizes_;  // By tensor and axis, or null and value.
};

}  // namespace qatc::frontend
