#include "compiler/frontend/builder.h"

#include <llvm/ADT/STLExtras.h>

#include <numeric>

#include "compiler/ir/lexer.h"
#include "runtime/base/geometry.h"

namespace qatc::frontend {

using ir::Node;
using ir::Op;

Node* Builder::add(ir::NodeSpec spec) {
  spec.source = source;
  Node* node = graph_.append(std::move(spec));
  const auto is_dynamic = [&](const Node* operand) { return depends_on_input(operand); };
  if (node->is(Op::Input) || llvm::any_of(node->operands(), is_dynamic)) dynamic_.insert(node);
  const auto has_elements = [&](const Node* operand) { return depends_on_elements(operand); };
  if (node->is(Op::Input) ||
      (!node->is(Op::SizeOf) && llvm::any_of(node->operands(), has_elements)))
    from_elements_.insert(node);
  return node;
}

void Builder::check(Node* size, int64_t value) {
  // A check that `a == 3` holds is a check that `a` is 3.
  const bool is_equation = size->is(Op::SizeArithmetic) &&
                           size->get(&attrs::SizeArithmetic::function) == SizeFunction::Eq;
  if (const auto other =
          is_equation && value == 1 ? size->operand(1)->constant_size() : std::nullopt)
    return check(size->operand(0), *other);
  add({Op::SizeCheck, {size}, attrs::Size{value}});
}

void Builder::drop_checks_after(Node* node) {
  for (Node& later :
       llvm::make_early_inc_range(llvm::make_range(std::next(node->getIterator()), graph_.end()))) {
    if (later.is(Op::SizeCheck)) graph_.erase(later);
  }
}

Node* Builder::size(int64_t value) {
  Node*& made = sizes_[{nullptr, value}];
  if (!made) made = graph_.append(ir::NodeSpec::size(value));
  return made;
}

Node* Builder::size_of(Node* tensor, int64_t axis) {
  if (const int64_t extent = tensor->type().shape.at(axis); extent != kDynamic) return size(extent);
  Node*& made = sizes_[{tensor, axis}];
  if (!made) made = add({Op::SizeOf, {tensor}, attrs::Axis{axis}});
  return made;
}

Builder::Nodes Builder::sizes_of(Node* tensor) {
  Nodes sizes(tensor->type().rank());
  for (int64_t axis = 0; Node*& size : sizes) size = size_of(tensor, axis++);
  return sizes;
}

Node* Builder::arithmetic(SizeFunction function, Node* a, Node* b) {
  if (a->is(Op::SizeConstant) && b->is(Op::SizeConstant)) {
    return size(
        size_arithmetic(function, a->get(&attrs::Size::value), b->get(&attrs::Size::value)));
  }
  return add({Op::SizeArithmetic, {a, b}, attrs::SizeArithmetic{function}});
}

Node* Builder::product(llvm::ArrayRef<Node*> sizes) {
  if (sizes.size() < 2) return sizes.empty() ? size(1) : sizes[0];
  return arithmetic(SizeFunction::Mul, product(sizes.drop_back()), sizes.back());
}

Node* Builder::ceil_div(Node* a, Node* b) {
  return arithmetic(SizeFunction::FloorDiv,
                    arithmetic(SizeFunction::Add, a, arithmetic(SizeFunction::Sub, b, size(1))), b);
}

Node* Builder::with_sizes(Op op, Node* tensor, llvm::ArrayRef<Node*> sizes) {
  ir::NodeSpec spec{op, {tensor}};
  llvm::append_range(spec.operands, sizes);
  return add(std::move(spec));
}

Node* Builder::reshape(Node* tensor, llvm::ArrayRef<Node*> sizes) {
  return with_sizes(Op::Reshape, tensor, sizes);
}
Node* Builder::expand(Node* tensor, llvm::ArrayRef<Node*> sizes) {
  return with_sizes(Op::Expand, tensor, sizes);
}

Node* Builder::flatten(Node* tensor, int64_t first, int64_t last) {
  return first == last ? tensor : add({Op::Flatten, {tensor}, attrs::Flatten{first, last}});
}

Node* Builder::unflatten(Node* tensor, int64_t axis, llvm::ArrayRef<Node*> sizes) {
  Nodes all = sizes_of(tensor);
  all.insert(all.erase(all.begin() + axis), sizes.begin(), sizes.end());
  return reshape(tensor, all);
}

Node* Builder::unsqueeze(Node* tensor, int64_t axis) {
  Nodes sizes = sizes_of(tensor);
  sizes.insert(sizes.begin() + axis, size(1));
  return reshape(tensor, sizes);
}

Node* Builder::squeeze(Node* tensor, const Ints& axes) {
  Nodes sizes;
  for (int64_t axis = 0; axis < tensor->type().rank(); ++axis) {
    if (!llvm::is_contained(axes, axis)) sizes.push_back(size_of(tensor, axis));
  }
  return axes.empty() ? tensor : reshape(tensor, sizes);
}

Node* Builder::permute(Node* tensor, const Ints& order) {
  return std::ranges::is_sorted(order) ? tensor
                                       : add({Op::Permute, {tensor}, attrs::Permute{order}});
}

Node* Builder::transpose(Node* tensor, int64_t a, int64_t b) {
  if (a == b) return tensor;
  Ints order(tensor->type().rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order.at(a), order.at(b));
  return permute(tensor, order);
}

Node* Builder::slice(Node* tensor, int64_t axis, Node* start, Node* end, int64_t step) {
  const auto is = [](const Node* size, int64_t value) { return size->constant_size() == value; };
  if (is(start, 0) && is(end, INT64_MAX) && step == 1) return tensor;
  return add({Op::Slice, {tensor, start, end}, attrs::Slice{axis, step}});
}

Node* Builder::pad_with_zeros(Node* tensor, int64_t axis, int64_t before, int64_t after) {
  if (before == 0 && after == 0) return tensor;
  return add(
      {Op::Pad, {tensor, size(before), size(after)}, attrs::Pad{axis, ops::PadMode::Constant}});
}

Node* Builder::index(Node* tensor, int64_t axis, llvm::ArrayRef<Node*> indices, attrs::Index how) {
  ir::NodeSpec spec{Op::Index, {tensor}, attrs::Axis{axis}};
  spec.attributes.set(how);
  llvm::append_range(spec.operands, indices);
  return add(std::move(spec));
}

Node* Builder::gather(Node* tensor, int64_t axis, Node* picks) {
  const int64_t rank = tensor->type().rank();
  Nodes indices;
  for (int64_t each = 0; each < rank; ++each)
    indices.push_back(each == axis ? picks : count_to(size_of(picks, each), rank - 1 - each));
  return index(tensor, 0, indices, {.from_end = false});
}

Node* Builder::positions_of(Node* tensor) {
  const Nodes sizes = sizes_of(tensor);
  return reshape(count_to(product(sizes)), sizes);
}

Node* Builder::put(Node* tensor, Node* positions, Node* values, std::optional<Binary> combine) {
  return add(
      {Op::Put, {tensor, positions, expand(values, sizes_of(positions))}, attrs::Put{combine}});
}

Node* Builder::scalar(double value, DType dtype) {
  return add(ir::NodeSpec::constant(Tensor::of<double>({}, {value}).cast(dtype)));
}

Node* Builder::boxed(Node* size, DType dtype) {
  Node* one = this->size(1);
  return cast(reshape(add({Op::Arange, {size, arithmetic(SizeFunction::Add, size, one), one}}), {}),
              dtype);
}

Node* Builder::count_to(Node* count, int64_t after) {
  Node* numbers = add({Op::Arange, {size(0), count, size(1)}});
  Nodes sizes(after + 1, size(1));
  sizes[0] = count;
  return after ? reshape(numbers, sizes) : numbers;
}

Node* Builder::cast(Node* tensor, DType dtype) {
  return tensor->type().dtype == dtype ? tensor : add({Op::Cast, {tensor}, {}, {dtype}});
}

Node* Builder::pointwise(Node* tensor, std::string call, Unary function, double a, double b) {
  Attributes attributes = attrs::Call{std::move(call)};
  attributes.set(attrs::Pointwise{function, a, b});
  return add({Op::Pointwise, {tensor}, std::move(attributes)});
}

Node* Builder::line(Node* tensor, double a, double b) {
  if (a == 1 && b == 0) return tensor;
  std::string call = a == 1 ? "$0" : sformat("aten::mul.Scalar($0, {})", ir::float_text(a));
  if (b != 0) call = sformat("aten::add.Scalar({}, {})", call, ir::float_text(b));
  return pointwise(tensor, call, Unary::Line, a, b);
}

Node* Builder::reduce(Reduction function, Node* tensor, Ints axes) {
  const Type result{finds_position(function) ? DType::I64 : DType::F32};
  std::ranges::sort(axes);
  while (!axes.empty()) {
    const int64_t last = axes.back();
    int64_t first = last;
    for (axes.pop_back(); !axes.empty() && axes.back() == first - 1; axes.pop_back()) --first;
    tensor = add({Op::Reduce, {tensor}, attrs::Reduce{function, first, last}, result});
  }
  return tensor;
}

Node* Builder::restored(Node* image, const Transform& restore) {
  Node* tensor = restore(image);
  images_[tensor] = {image, restore};
  return tensor;
}

Node* Builder::by_channel(Node* tensor, const Transform& step) {
  const auto [image, restore] = images_.lookup(tensor);
  return image ? restored(step(image), restore) : step(tensor);
}

Builder::Node* Builder::result_of(int64_t item, const std::function<Nodes()>& make) {
  if (item == 0) results_.clear();
  if (results_.empty()) results_ = make();
  return results_.at(item);
}

}  // namespace qatc::frontend
