#include "compiler/ir/graph.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/SetVector.h>

#include "compiler/ir/verifier.h"
#include "compiler/support/names.h"

namespace qatc::ir {
namespace {

bool is_dead(const Node& node) { return node.users().empty() && !node.def().has_effect; }

}  // namespace

std::string NodeSpec::name(bool suffix) const {
  return ops::Form{op, quantized, suffix ? activation : Activation::None}.name();
}

NodeSpec NodeSpec::named(std::string_view name) {
  const auto& forms = ops::Form::all();
  if (const auto found = forms.find(name); found != forms.end()) {
    const auto [op, quantized, activation] = found->second;
    return {.op = op, .activation = activation, .quantized = quantized};
  }
  const auto names = llvm::make_first_range(forms);
  fail("there is no op '{}'{}", name, suggestion(name, {names.begin(), names.end()}));
}

NodeSpec NodeSpec::constant(Tensor value, std::optional<Quantization> quantization) {
  Type type{value.dtype(), value.shape(), std::move(quantization)};
  return {Op::Constant, {}, attrs::Constant{.value = std::move(value)}, std::move(type)};
}

void NodeSpec::absorb(const Node& next) {
  source.absorb(next.source());
  llvm::append_range(origins, next.spec().origins);
}

llvm::SmallVector<Node*, 2> Node::data_operands() const {
  llvm::SmallVector<Node*, 2> data;
  for (const auto [index, operand] : llvm::enumerate(operands())) {
    if (def().operand(index).role == Role::Data) data.push_back(operand);
  }
  return data;
}

bool Node::has_one_reader() const {
  return llvm::count_if(users_, [](const Node* user) { return !user->is(Op::SizeOf); }) == 1;
}

const Tensor& Node::value() const {
  if (!is(Op::Constant)) fail("{} is no constant; run fold-constants first", describe());
  if (!has(&attrs::Constant::value)) {
    fail("the text form left out the values of '{}'; write it with --full",
         as<attrs::Constant>().name.value_or(to_string(type())));
  }
  return get(&attrs::Constant::value);
}

std::optional<int64_t> Node::constant_size() const {
  return is(Op::SizeConstant) ? std::optional(get(&attrs::Size::value)) : std::nullopt;
}

std::string Node::describe() const {
  if (!has(&attrs::Call::call)) return qatc::describe(source(), name());
  const std::string call = get(&attrs::Call::call);
  const size_t start = std::min(call.find("aten::"), call.size());
  return qatc::describe(source(), call.substr(start, call.find_first_of(".(", start) - start));
}

Graph Graph::clone() const {
  Graph copy;
  llvm::DenseMap<const Node*, Node*> twins;
  for (const Node& node : nodes_) {
    NodeSpec spec = node.spec();
    for (Node*& operand : spec.operands) operand = twins.lookup(operand);
    Node* twin = copy.append(std::move(spec));
    twins[&node] = twin;
  }
  return copy;
}

Graph Graph::derive() const {
  Graph copy = clone();
  for (const auto& [twin, node] : llvm::zip_equal(copy.nodes_, nodes_))
    twin.spec_.origins = {&node};
  return copy;
}

Node* Graph::insert(llvm::ilist<Node>::iterator place, NodeSpec spec) {
  if (size_ >= kMaxNodes)
    fail(
        "the graph has more than {} nodes; a loop may have been unrolled, so quantize its body "
        "alone",
        kMaxNodes);
  while (!spec.operands.empty() && !spec.operands.back()) spec.operands.pop_back();
  spec.type = at_place(qatc::describe(spec.source, spec.name()), [&] { return infer_type(spec); });
  ++size_;
  Node* node = &*nodes_.insert(place, new Node(std::move(spec)));
  for (Node* operand : node->operands()) {
    if (operand) operand->users_.push_back(node);
  }
  return node;
}

void Graph::set_operand(Node& user, size_t index, Node& value) {
  if (index >= user.operands().size()) user.spec_.operands.resize(index + 1);
  Node*& slot = user.spec_.operands[index];
  if (slot) slot->users_.erase(llvm::find(slot->users_, &user));
  slot = &value;
  value.users_.push_back(&user);
}

void Graph::replace_uses(Node& old, Node& value) {
  for (Node* user : std::exchange(old.users_, {})) {
    *llvm::find(user->spec_.operands, &old) = &value;
    value.users_.push_back(user);
  }
}

void Graph::erase(Node& node) {
  QATC_ASSERT(node.users().empty());
  for (Node* operand : node.operands()) {
    if (operand) operand->users_.erase(llvm::find(operand->users_, &node));
  }
  nodes_.erase(node);
  --size_;
}

void Graph::erase_if_dead(Node& node) {
  llvm::SmallSetVector<Node*, 8> candidates;
  candidates.insert(&node);
  while (!candidates.empty()) {
    Node* next = candidates.pop_back_val();
    if (!next || !is_dead(*next)) continue;
    candidates.insert(next->operands().begin(), next->operands().end());
    erase(*next);
  }
}

void Graph::erase_dead_nodes() {
  for (Node& node : llvm::make_early_inc_range(llvm::reverse(nodes_))) {
    if (is_dead(node)) erase(node);
  }
}

llvm::DenseSet<const Node*> Graph::live_nodes() const {
  llvm::DenseSet<const Node*> live;
  for (const Node& node : llvm::reverse(nodes_)) {
    const auto is_live = [&](const Node* user) { return live.contains(user); };
    if (node.def().has_effect || llvm::any_of(node.users(), is_live)) live.insert(&node);
  }
  return live;
}

std::vector<const Node*> Graph::inputs() const {
  std::vector<const Node*> found;
  for (const Node& node : nodes_) {
    if (node.is(Op::Input)) found.push_back(&node);
  }
  return found;
}

}  // namespace qatc::ir
