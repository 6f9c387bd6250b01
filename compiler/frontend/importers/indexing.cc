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
  const auto size = [&](std::string_view name, int64_t fallback) {
    return args.has(name) ? args.size(args[name]) : args->size(fallback);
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

Node* positions(const Arguments& args, const ir::Expr& argument) {
  const DType dtype = args.tensor(argument)->type().dtype;
  Arguments::require(dtype == DType::I64 || dtype == DType::I32,
                     "a mask decides the shape of its result");
  return args.value(argument, DType::I64);
}

Node* indexed(const Arguments& args, int64_t axis, const Nodes& indices) {
  Arguments::require(indices.size() <= 8, "it has more than 8 indices");
  NodeSpec spec{Op::Index, {args.tensor()}, attrs::Axis{axis}};
  llvm::append_range(spec.operands, indices);
  return args->add(std::move(spec));
}

Node* index(const Arguments& args) {
  int64_t axis = 0;
  Nodes indices;
  for (int64_t at = 0; const ir::Expr& item : args["indices"].items) {
    if (item.kind != ir::Expr::Kind::None) {
      if (indices.empty()) axis = at;
      Arguments::require(at == axis + std::ssize(indices),
                         "its indices are not for neighbouring axes");
      indices.push_back(positions(args, item));
    }
    ++at;
  }
  return indexed(args, axis, indices);
}

Node* gather(const Arguments& args) {
  Node* picks = positions(args, args["index"]);
  Nodes indices;
  for (int64_t axis = 0; axis < args.rank(); ++axis) {
    indices.push_back(axis == args.axis()
                          ? picks
                          : args->count_to(args->size_of(picks, axis), args.rank() - 1 - axis));
  }
  return indexed(args, 0, indices);
}

Node* index_select(const Arguments& args) {
  return indexed(args, args.axis(),
                 {args->reshape(positions(args, args["index"]), {args->size(-1)})});
}

Node* embedding(const Arguments& args) {
  NodeSpec spec{Op::Embedding, {positions(args, args["indices"]), args.parameter("weight")}};
  if (args.integer("padding_idx") >= 0)
    spec.attributes.set(&attrs::Embedding::padding_index, args.integer("padding_idx"));
  return args->add(std::move(spec));
}

}  // namespace

Importers indexing_importers() {
  return {
      {{"arange"}, arange},
      {{"copy", "empty", "empty_like", "fill", "full", "full_like", "new_empty", "new_full",
        "new_ones", "new_zeros", "ones", "ones_like", "scalar_tensor", "zero", "zeros",
        "zeros_like"},
       filled},
      {{"embedding"}, embedding},
      {{"gather"}, gather},
      {{"index"}, index},
      {{"index_select"}, index_select},
      {{"tril", "triu"}, triangle},
  };
}

}  // namespace qatc::frontend
