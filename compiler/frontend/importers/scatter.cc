// Writes through masks and positions. Most take the same picks from the positions of their target
// as the op that reads would take from the target, and `put` there.

#include "compiler/frontend/importers/importers.h"

namespace qatc::frontend {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

bool are_the_same(const Node* a, const Node* b) {
  return a == b || (a && b && a->op() == b->op() && a->type() == b->type() &&
                    a->attributes() == b->attributes() &&
                    llvm::equal(a->operands(), b->operands(), are_the_same));
}

/// Turns `f(x[mask], ...)` into `f(x, ...)`, whose shape no values decide. `selection` is the call
/// that picks by the mask, and the picks have `inner` axes behind their first.
Node* at_every_place(const Arguments& args, Node* value, const ir::Expr& selection, Node* mask,
                     int64_t inner) {
  while (value->type().rank() > inner && value->type().shape[0] == 1)
    value = args->squeeze(value, {0});
  if (value->type().rank() <= inner) return value;
  if (value->is(Op::Aten) && value->get(&attrs::Call::call) == selection.print() &&
      value->input().type().rank() == args.rank() && are_the_same(value->operand(1), mask)) {
    return &value->input();
  }
  const ops::Access access = value->def().access;
  Arguments::require(access == ops::Access::Elementwise || access == ops::Access::Aligned,
                     "it has a kernel for values that are alike for all that the mask picks, or "
                     "picked by the same mask");
  NodeSpec spec = value->spec();
  for (Node*& operand : spec.operands)
    operand = at_every_place(args, operand, selection, mask, inner);
  return args->add(std::move(spec));
}

/// x[:, ..., mask] = values
Node* assign_through_mask(const Arguments& args, int64_t axis, Node* mask) {
  const int64_t inner = args.rank() - axis - mask->type().rank();
  const ir::Expr selection =
      ir::Expr::parse(sformat("aten::index.Tensor($0, [{}$1])",
                              join(llvm::seq(axis), "", [](int64_t) { return "none, "; })));
  Node* values =
      at_every_place(args, args.value(args["values"], args.call().dtype), selection, mask, inner);
  if (args.flag("accumulate")) values = args->binary(Binary::Add, args.data(), values);
  for (int64_t i = 0; i < inner; ++i) mask = args->unsqueeze(mask, mask->type().rank());
  return args->where(mask, values, args.tensor());
}

Node* put(const Arguments& args, Node* target, Node* places, Node* values,
          std::optional<Binary> combine) {
  Arguments::require(!combine || target->type().dtype != DType::Bool,
                     "it has no kernel that combines flags");
  while (values->type().rank() > places->type().rank()) values = args->squeeze(values, {0});
  return args->put(target, places, values, combine);
}

Node* index_put(const Arguments& args) {
  const std::vector<ir::Expr>& indices = args["indices"].items;
  const auto is_given = [](const ir::Expr& item) { return item.kind != ir::Expr::Kind::None; };
  if (llvm::count_if(indices, is_given) == 1 && is_given(indices.back())) {
    if (Node* mask = args.tensor(indices.back());
        mask->type().dtype == DType::Bool && args->depends_on_input(mask))
      return assign_through_mask(args, std::ssize(indices) - 1, mask);
  }
  return put(args, args.tensor(), indexed(args, args->positions_of(args.tensor())),
             args.value(args["values"], args.call().dtype),
             args.flag("accumulate") ? std::optional(Binary::Add) : std::nullopt);
}

/// index_add, index_copy and index_fill.
Node* write_slices(const Arguments& args) {
  const bool fills = args.has("value");
  Node* index = args->reshape(positions(args, args["index"]), {args->size(-1)});
  Node* places =
      args->index(args->positions_of(args.tensor()), args.axis(), {index}, {.from_end = fills});
  Node* values = args.value(args[fills ? "value" : "source"], args.call().dtype);
  if (!args.has("alpha")) return put(args, args.tensor(), places, values, {});
  if (args.real("alpha") != 1) values = args->line(args.data(args["source"]), args.real("alpha"));
  return put(args, args.tensor(), places, values, Binary::Add);
}

/// scatter, scatter_add and scatter_reduce.
Node* scatter(const Arguments& args) {
  Node* target = args.tensor();
  Node* index = positions(args, args["index"]);
  Arguments::require(args.rank() <= 8 && args.rank() == index->type().rank(),
                     "it has more than 8 axes, or an index without any");
  Node* places = args->gather(args->positions_of(target), args.axis(), index);
  Node* values = args.value(args[args.has("src") ? "src" : "value"], args.call().dtype);
  for (int64_t axis = 0; axis < values->type().rank(); ++axis)
    values = args->slice(values, axis, args->size(0), args->size_of(index, axis));
  if (!args.has("reduce") && args.name() == "scatter") return put(args, target, places, values, {});

  const std::string how = args.has("reduce") ? args["reduce"].text : "sum";
  Arguments::require(how != "prod" && how != "multiply", "it has no kernel for products");
  const Binary combine = how == "amax" ? Binary::Max : (how == "amin" ? Binary::Min : Binary::Add);
  const bool drops_own = args.has("include_self") && !args.flag("include_self");
  // A place that gets a value starts from 0 for a sum, and from any of its values for an extreme.
  const auto combined = [&](Node* start, Node* terms) {
    if (drops_own)
      start = put(args, start, places,
                  combine == Binary::Add ? args->scalar(0, args.call().dtype) : terms, {});
    return put(args, start, places, terms, combine);
  };
  if (how != "mean") return combined(target, values);
  Node* one = args->scalar(1);
  return args->binary(Binary::Div, combined(args.data(), values),
                      combined(args->expand(one, args->sizes_of(target)), one));
}

Node* max_unpool(const Arguments& args) {
  const Nodes extents = args.sizes("output_size");
  const int64_t first = args.rank() - std::ssize(extents);
  const auto flat = [&](Node* x) { return args->flatten(x, first, args.rank() - 1); };
  Nodes sizes = args->sizes_of(args.data());
  sizes.resize(first);
  sizes.push_back(args->product(extents));
  Node* zeros = args->expand(args->scalar(0), sizes);
  Node* places =
      args->gather(args->positions_of(zeros), first, flat(positions(args, args["indices"])));
  return args->unflatten(args->put(zeros, places, flat(args.data())), first, extents);
}

/// The bag that each index is in. Padding is in one more, behind the last.
Node* bag_of_each(const Arguments& args, Node* indices, Node* bags) {
  Node* count = args->size_of(indices, 0);
  Node* marks = args->expand(args->scalar(0, DType::I64),
                             {args->arithmetic(SizeFunction::Add, count, args->size(1))});
  Node* starts = args->gather(args->positions_of(marks), 0, positions(args, args["offsets"]));
  marks = args->put(marks, starts, args->scalar(1, DType::I64), Binary::Add);
  Node* begun =
      args->slice(args->add({Op::Cumsum, {marks}, attrs::Axis{0}}), 0, args->size(0), count);
  Node* bag = args->binary(Binary::Add, begun, args->scalar(-1, DType::I64));
  if (!args.has("padding_idx") || args.integer("padding_idx") < 0) return bag;
  Node* is_padding =
      args->compare(Comparison::Eq, indices, args.value(args["padding_idx"], DType::I64));
  return args->where(is_padding, args->boxed(bags, DType::I64), bag);
}

Node* embedding_bag(const Arguments& args) {
  enum Mode : uint8_t { kSum, kMean, kMax };  // As ATen numbers them.
  Node* indices = positions(args, args["indices"]);
  Arguments::require(args.item() == 0 && indices->type().rank() == 1,
                     "it has a kernel for its first result alone");
  Node* rows = args->add({Op::Embedding, {indices, args.parameter("weight")}});
  if (args.has("per_sample_weights"))
    rows =
        args->binary(Binary::Mul, rows, args->unsqueeze(args.data(args["per_sample_weights"]), 1));

  Node* bags = args->arithmetic(SizeFunction::Sub, args->size_of(args.tensor(args["offsets"]), 0),
                                args->size(args.flag("include_last_offset") ? 1 : 0));
  Node* bag = bag_of_each(args, indices, bags);
  const auto pooled = [&](Node* values, Node* width, double start, Binary combine) {
    Node* all = args->expand(args->scalar(start),
                             {args->arithmetic(SizeFunction::Add, bags, args->size(1)), width});
    Node* places = args->index(args->positions_of(all), 0, {bag}, {.from_end = false});
    return args->slice(args->put(all, places, values, combine), 0, args->size(0), bags);
  };
  const int64_t mode = args.integer("mode");
  Node* width = args->size_of(rows, 1);
  Node* total = mode == kMax ? pooled(rows, width, -kInfinity, Binary::Max)
                             : pooled(rows, width, 0, Binary::Add);
  if (mode == kSum) return total;
  // An empty bag gives zeros.
  Node* counts = pooled(args->scalar(1), args->size(1), 0, Binary::Add);
  if (mode == kMean)
    return args->binary(Binary::Div, total, args->binary(Binary::Max, counts, args->scalar(1)));
  return args->where(args->compare(Comparison::Gt, counts, args->scalar(0)), total,
                     args->scalar(0));
}

}  // namespace

Importers scatter_importers() {
  return {
      {{"_embedding_bag", "_embedding_bag_forward_only", "embedding_bag"}, embedding_bag},
      {{"index_add", "index_copy", "index_fill"}, write_slices},
      {{"index_put"}, index_put},
      {{"max_unpool2d", "max_unpool3d"}, max_unpool},
      {{"scatter", "scatter_add", "scatter_reduce"}, scatter},
  };
}

}  // namespace qatc::frontend
