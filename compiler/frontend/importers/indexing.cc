// Tensors that are made from sizes, and those that are picked by positions.

#include "compiler/frontend/importers/importers.h"

namespace qatc::frontend {
namespace {

/// zeros, ones, full, fill and copy, with their `new_` and `_like` forms.
Node* filled(const Arguments& args) {
  const DType dtype = args.call().dtype;
  Arguments::require(dtype != DType::C64, "it has no kernel for complex numbers");
  Node* value = args->scalar(llvm::StringRef(args.name()).contains("ones") ? 1 : 0, dtype);
  for (const char* name : {"fill_value", "value", "src", "s"}) {
    if (args.has(name)) value = args.value(args[name], dtype);
  }
  if (args.has("s")) return value;
  const Nodes sizes = args.has("size") ? args.sizes("size") : args->sizes_of(args.tensor());
  // What is copied may have more axes than its place, if they are 1.
  while (value->type().rank() > std::ssize(sizes)) value = args->squeeze(value, {0});
  return args->expand(value, sizes);
}

Node* arange(const Arguments& args) {
  const auto size = [&](std::string_view name, int64_t otherwise) {
    return args.has(name) ? args.size(args[name]) : args->size(otherwise);
  };
  return args->cast(args->add({Op::Arange, {size("start", 0), size("end", 0), size("step", 1)}}),
                    args.call().dtype);
}

Node* triangle(const Arguments& args) {
  Node* x = args.tensor();
  Node* rows = args->count_to(args->size_of(x, args.rank() - 2), 1);
  Node* diagonal = args->binary(Binary::Add, rows, args.value(args["diagonal"], DType::I64));
  Node* kept = args->compare(args.name() == "tril" ? Comparison::Le : Comparison::Ge,
                             args->count_to(args->size_of(x, args.rank() - 1)), diagonal);
  return args->where(kept, x, args->scalar(0, args.call().dtype));
}

/// Picks rows of a weight, which is then stored in int8 as an embedding's is. Null for any other
/// tensor: a buffer may hold coordinates or angles, which must stay exact.
Node* looked_up(const Arguments& args, Node* table, Node* rows, attrs::Index how) {
  constexpr int64_t kLeastWeights = 1 << 12;
  if (!args->parameters.contains(table) || !args->depends_on_elements(rows) ||
      !table->type().is_float() || table->type().rank() != 2 ||
      element_count(table->type().shape) < kLeastWeights) {
    return nullptr;
  }
  if (how.from_end) rows = args->index(args->count_to(args->size_of(table, 0)), 0, {rows});
  return args->add({Op::Embedding, {rows, table}});
}

Node* picked(const Arguments& args, Node* x, int64_t axis, const Nodes& indices, attrs::Index how) {
  Arguments::require(indices.size() <= 8, "it has more than 8 indices");
  Node* rows = axis == 0 && indices.size() == 1 ? looked_up(args, x, indices[0], how) : nullptr;
  return rows ? rows : args->index(x, axis, indices, how);
}

/// An index for each axis, or null where there is none. A constant mask is one for each of its own.
Nodes indices_by_axis(const Arguments& args) {
  Nodes indices;
  for (const ir::Expr& item : args["indices"].items) {
    Node* index = item.kind == ir::Expr::Kind::None ? nullptr : args.tensor(item);
    if (!index || index->type().dtype != DType::Bool || args->depends_on_input(index)) {
      indices.push_back(index ? positions(args, item) : nullptr);
      continue;
    }
    Arguments::require(index->type().rank() > 0, "its mask is a lone flag");
    for (const int64_t axis : llvm::seq(index->type().rank())) {
      const attrs::Call call{sformat("aten::select.int(aten::nonzero($0), 1, {})", axis)};
      indices.push_back(args->add({Op::Aten, {index}, call, {DType::I64, {kDynamic}}}));
    }
  }
  return indices;
}

Node* gather(const Arguments& args) {
  Arguments::require(args.rank() <= 8 && args.rank() == std::ssize(args.call().example),
                     "it has more than 8 axes, or an index without any");
  return args->gather(args.tensor(), args.axis(), positions(args, args["index"]));
}

Node* index_select(const Arguments& args) {
  return picked(args, args.tensor(), args.axis(),
                {args->reshape(positions(args, args["index"]), {args->size(-1)})},
                {.from_end = false});
}

Node* embedding(const Arguments& args) {
  NodeSpec spec{Op::Embedding, {positions(args, args["indices"]), args.parameter("weight")}};
  if (args.integer("padding_idx") >= 0)
    spec.attributes.set(&attrs::Embedding::padding_index, args.integer("padding_idx"));
  return args->add(std::move(spec));
}

/// topk, sort and argsort.
Node* ranked(const Arguments& args) {
  Arguments::require(args.rank() <= 8 && args.tensor()->type().dtype != DType::F64,
                     "it has no kernel for float64, or for more than 8 axes");
  Node* keys = args.is_floating(args.first()) ? args.data() : args.value(args.first(), DType::I64);
  Node* count = args.has("k") ? args.size(args["k"]) : args->size_of(keys, args.axis());
  return args->result_of(args.item(), [&]() -> Nodes {
    Node* order =
        args->add({Op::TopK,
                   {keys, count},
                   attrs::TopK{args.axis(), args.flag("largest") || args.flag("descending")}});
    if (args.name() == "argsort") return {order};
    return {args->gather(args.tensor(), args.axis(), order), order};
  });
}

Node* meshgrid(const Arguments& args) {
  Nodes lines;
  for (const ir::Expr& item : args["tensors"].items) {
    Node* line = args.tensor(item);
    lines.push_back(line->type().rank() == 0 ? args->unsqueeze(line, 0) : line);
  }
  int64_t axis = args.item();
  if (args.has("indexing") && args["indexing"].text == "xy" && lines.size() > 1) {
    std::swap(lines[0], lines[1]);
    if (axis < 2) axis = 1 - axis;
  }
  Nodes sizes, own(lines.size(), args->size(1));
  for (Node* line : lines) sizes.push_back(args->size_of(line, 0));
  own[axis] = sizes[axis];
  return args->expand(args->reshape(lines[axis], own), sizes);
}

}  // namespace

Node* positions(const Arguments& args, const ir::Expr& argument) {
  const DType dtype = args.tensor(argument)->type().dtype;
  Arguments::require(dtype == DType::I64 || dtype == DType::I32,
                     "a mask decides the shape of its result");
  return args.value(argument, DType::I64);
}

Node* indexed(const Arguments& args, Node* x) {
  const Nodes by_axis = indices_by_axis(args);
  Nodes indices;
  Ints axes, others;
  for (const int64_t axis : llvm::seq(x->type().rank())) {
    Node* index = axis < std::ssize(by_axis) ? by_axis[axis] : nullptr;
    (index ? axes : others).push_back(axis);
    if (index) indices.push_back(index);
  }
  Arguments::require(!axes.empty(), "it has no index");
  if (axes.back() - axes.front() + 1 == std::ssize(axes))
    return picked(args, x, axes[0], indices, {});
  // Indices that are no neighbours give the result its first axes.
  llvm::append_range(axes, others);
  return picked(args, args->permute(x, axes), 0, indices, {});
}

Importers indexing_importers() {
  return {
      {{"arange"}, arange},
      {{"copy", "empty", "empty_like", "fill", "full", "full_like", "new_empty", "new_full",
        "new_ones", "new_zeros", "ones", "ones_like", "scalar_tensor", "zero", "zeros",
        "zeros_like"},
       filled},
      {{"embedding"}, embedding},
      {{"gather"}, gather},
      {{"index"}, [](const Arguments& args) { return indexed(args, args.tensor()); }},
      {{"index_select"}, index_select},
      {{"meshgrid"}, meshgrid},
      {{"argsort", "sort", "topk"}, ranked},
      {{"tril", "triu"}, triangle},
  };
}

}  // namespace qatc::frontend
