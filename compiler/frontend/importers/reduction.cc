// Sums, extremes, norms and moments along axes, and softmax.

#include "compiler/frontend/importers/importers.h"

namespace qatc::frontend {
namespace {

/// No axes are all of them.
Ints reduced_axes(const Arguments& args) {
  Arguments::require(args.rank() > 0, "its input is a lone number");
  Ints axes = args.has("dim") ? args.axes("dim", args.rank()) : Ints();
  if (axes.empty()) llvm::append_range(axes, llvm::seq(args.rank()));
  std::ranges::sort(axes);
  return axes;
}

Node* finish(const Arguments& args, Node* reduced) {
  return args->cast(args.flag("keepdim") ? reduced : args->squeeze(reduced, reduced_axes(args)),
                    args.call().dtype);
}

Node* along(const Arguments& args, Reduction function, Node* x) {
  return args->reduce(function, x, reduced_axes(args));
}

/// The elements get the result's type before they are added.
Node* sum(const Arguments& args) {
  // Float32 counts exactly up to 2^24, which is enough for a mask.
  if (computed_in(args) == DType::F32 || args.tensor()->type().dtype == DType::Bool)
    return finish(args, along(args, Reduction::Sum, args.value(args.first(), DType::F32)));
  Node* x = promoted(args, args.first());
  for (const int64_t axis : reduced_axes(args))
    x = args->slice(args->add({Op::Cumsum, {x}, attrs::Axis{axis}}), axis, args->size(-1),
                    args->size(INT64_MAX));
  return finish(args, x);
}

/// all and any. For these alone, an empty list of axes is none of them.
Node* quantified(const Arguments& args) {
  Node* flags = args.value(args.first(), DType::Bool);
  if (args.has("dim") && args.integers("dim").empty()) return args->cast(flags, args.call().dtype);
  return finish(args, along(args, args.name() == "all" ? Reduction::Min : Reduction::Max,
                            args->cast(flags, DType::F32)));
}

Node* mean(const Arguments& args) {
  if (args.rank() != 4 || reduced_axes(args) != Ints{2, 3})
    return finish(args, along(args, Reduction::Mean, args.data()));
  Node* pooled = args->add({Op::AdaptiveAvgPool2d, {args.data()}, attrs::AdaptivePool{{1, 1}}});
  return args.flag("keepdim") ? pooled : args->flatten(pooled, 1, 3);
}

Node* extreme(const Arguments& args) {
  const std::string function(args.name().substr(args.name().size() - 3));
  if (args.has("other")) return of_both(args, named<Binary>(function));
  const bool finds = args.name().starts_with("arg") || args.item() == 1;
  Arguments::require(!finds || args.has("dim"), "it has a kernel for one axis alone");
  return finish(args,
                along(args, named<Reduction>(finds ? "arg" + function : function), args.data()));
}

Node* square(const Arguments& args, Node* x) {
  return args->pointwise(x, "aten::square($0)", Unary::Square);
}
Node* root(const Arguments& args, Node* x) {
  return args->pointwise(x, "aten::sqrt($0)", Unary::Sqrt);
}

Node* norm(const Arguments& args) {
  const double order = args.real_or("ord", args.real_or("p", 2));
  if (order == 2)
    return finish(args, root(args, along(args, Reduction::Sum, square(args, args.data()))));
  Arguments::require(order == 1 || (order > 0 && std::isinf(order)),
                     "it has a kernel for the orders 1, 2 and infinity");
  return finish(args, along(args, order == 1 ? Reduction::Sum : Reduction::Max,
                            args->pointwise(args.data(), "aten::abs($0)", Unary::Abs)));
}

/// var, std, var_mean and std_mean.
Node* moment(const Arguments& args) {
  Node* x = args.data();
  Node* centre = along(args, Reduction::Mean, x);
  if (args.item() == 1) return finish(args, centre);
  Nodes extents;
  for (const int64_t axis : reduced_axes(args)) extents.push_back(args->size_of(x, axis));
  const double correction = args.real_or("correction", args.real_or("unbiased", 1));
  Node* freedom = args->line(args->boxed(args->product(extents), DType::F32), 1, -correction);
  Node* squares = along(args, Reduction::Sum,
                        square(args, args->binary(Binary::Add, x, args->line(centre, -1))));
  Node* variance = args->binary(Binary::Div, squares, freedom);
  return finish(args, args.name().starts_with("std") ? root(args, variance) : variance);
}

Node* cumsum(const Arguments& args) {
  Node* sums = args->add(
      {Op::Cumsum, {args.value(args.first(), computed_in(args))}, attrs::Axis{args.axis()}});
  return args->cast(sums, args.call().dtype);
}

Node* softmax(const Arguments& args) {
  return args->add({Op::Softmax,
                    {args.data()},
                    attrs::Softmax{.axis = args.axis(),
                                   .log = args.name().ends_with("log_softmax"),
                                   .safe = args.name() == "_safe_softmax"}});
}

}  // namespace

Importers reduction_importers() {
  return {
      {{"all", "any"}, quantified},
      {{"amax", "amin", "argmax", "argmin", "max", "min"}, extreme},
      {{"cumsum"}, cumsum},
      {{"frobenius_norm", "linalg_vector_norm", "norm"}, norm},
      {{"_log_softmax", "_safe_softmax", "_softmax", "log_softmax", "softmax"}, softmax},
      {{"mean"}, mean},
      {{"std", "std_mean", "var", "var_mean"}, moment},
      {{"sum"}, sum},
  };
}

}  // namespace qatc::frontend
