// The IR: an ordered list of SSA nodes. A node defines one value, so a Node* is a value too.
#pragma once

#include <llvm/ADT/ArrayRef.h>
#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/ilist.h>
#include <llvm/ADT/ilist_node.h>

#include "runtime/ops/op.h"

namespace qatc::ir {

using ops::Access;
using ops::definition;
using ops::Op;
using ops::OpDef;
using ops::QuantRule;
using ops::Role;

class Node;

/// Everything that makes a node. To change a node, copy its spec, edit that and replace the node.
struct NodeSpec {
  Op op;
  llvm::SmallVector<Node*, 4> operands;  ///< Null leaves out an optional one.
  Attributes attributes;
  Type type;  ///< Inferred, but for what only the maker can know: see ResultType.
  Source source;
  Activation activation = Activation::None;
  bool quantized = false;  ///< The op's int8 form.
  /// In a graph from `Graph::derive`: the nodes of its parent whose work this one does, in order.
  llvm::SmallVector<const Node*, 1> origins;

  /// Notes that this does the work of `next` too.
  void absorb(const Node& next);

  NodeSpec without_activation() const {
    NodeSpec bare = *this;
    bare.activation = Activation::None;
    return bare;
  }

  /// "quantized::conv2d_relu"; `suffix` off leaves out the activation.
  std::string name(bool suffix = true) const;

  /// The inverse of name(): a spec with the op, the activation and the form.
  static NodeSpec named(std::string_view name);

  static NodeSpec constant(Tensor value, std::optional<Quantization> quantization = {});
  static NodeSpec size(int64_t value) { return {Op::SizeConstant, {}, attrs::Size{value}}; }
};

class Node : public llvm::ilist_node<Node> {
 public:
  const NodeSpec& spec() const { return spec_; }
  Op op() const { return spec_.op; }
  bool is(Op op) const { return spec_.op == op; }
  const OpDef& def() const { return definition(spec_.op); }
  std::string name() const { return spec_.name(); }
  bool is_quantized() const { return spec_.quantized; }
  Activation activation() const { return spec_.activation; }
  const Type& type() const { return spec_.type; }
  const Source& source() const { return spec_.source; }
  const Attributes& attributes() const { return spec_.attributes; }

  // The attributes, as a struct of runtime/ops/attrs.h or as a member of one.
  template <HasFields Struct>
  Struct as() const {
    return spec_.attributes.as<Struct>();
  }
  decltype(auto) get(auto member) const { return spec_.attributes.get(member); }
  bool has(auto member) const { return spec_.attributes.has(member); }

  llvm::ArrayRef<Node*> operands() const { return spec_.operands; }
  Node* operand(size_t index) const {
    return index < operands().size() ? operands()[index] : nullptr;
  }
  Node& input() const { return *spec_.operands.front(); }

  /// The operands in the role of activations.
  llvm::SmallVector<Node*, 2> data_operands() const;

  /// One entry for each use.
  llvm::ArrayRef<Node*> users() const { return users_; }

  /// Whether just one use needs its elements, and not only its shape.
  bool has_one_reader() const;

  /// The tensor of a constant. It is an Error if the node is none, or lacks its value.
  const Tensor& value() const;

  /// The value of a `size::constant`, and nothing for any other node.
  std::optional<int64_t> constant_size() const;

  /// The node's place in the user's model, for messages.
  std::string describe() const;

 private:
  friend class Graph;
  explicit Node(NodeSpec spec) : spec_(std::move(spec)) {}

  NodeSpec spec_;
  llvm::SmallVector<Node*, 2> users_;
};

/// Inputs come in the order of the model's arguments, and the last node is the output. Passes edit
/// a graph through a Rewriter.
class Graph {
 public:
  static constexpr int64_t kMaxNodes = 500'000;

  Graph clone() const;
  /// A clone whose nodes know their origins in this graph, which must outlive it.
  Graph derive() const;

  /// Checks `spec`, infers its type and adds the node. A spec that cannot be is an Error.
  Node* append(NodeSpec spec) { return insert(nodes_.end(), std::move(spec)); }
  Node* insert_before(Node& place, NodeSpec spec) {
    return insert(place.getIterator(), std::move(spec));
  }

  void set_operand(Node& user, size_t index, Node& value);
  /// Takes what Attributes::set does.
  void set_attribute(Node& node, const auto&... what) { node.spec_.attributes.set(what...); }
  void replace_uses(Node& old, Node& value);

  void erase(Node& node);

  /// Erases `node` if nothing needs it, and then its operands likewise.
  void erase_if_dead(Node& node);
  void erase_dead_nodes();
  /// Those that `erase_dead_nodes` would leave.
  llvm::DenseSet<const Node*> live_nodes() const;

  auto begin() { return nodes_.begin(); }
  auto end() { return nodes_.end(); }
  auto begin() const { return nodes_.begin(); }
  auto end() const { return nodes_.end(); }
  auto rbegin() const { return nodes_.rbegin(); }
  auto rend() const { return nodes_.rend(); }

  std::vector<const Node*> inputs() const;
  const Node& output() const { return nodes_.back(); }

 private:
  Node* insert(llvm::ilist<Node>::iterator place, NodeSpec spec);

  llvm::ilist<Node> nodes_;
  int64_t size_ = 0;
};

}  // namespace qatc::ir
