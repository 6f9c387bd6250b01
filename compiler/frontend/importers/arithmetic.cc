// Arithmetic, comparisons and selections between tensors, parameters, sizes and numbers.

#include "compiler/ir/lexer.h"

#include "compiler/frontend/importers/importers.h"

namespace qatc::frontend {
namespace {

/// One side of a float operation.
struct Term {
  Term(const Arguments& args, const ir::Expr& argument)
      : node(args.value(argument, DType::F32)),
        example(args.example(argument)),
        number(args.number(argument)),
        is_data(args->depends_on_input(node) && example == args.call().example) {}

  Node* node;
  Shape example;
  std::optional<double> number;
  bool is_data;  ///< An activation of the result's shape.
};

/// An example may have an extent of 1 by chance, as in a batch of one. If only one side's type has
/// it, that side may broadcast later. Only the first `axes` are compared.
bool stay_alike(const Term& a, const Term& b, size_t axes = kMaxRank) {
  const auto pairs =
      llvm::zip(llvm::ArrayRef(a.node->type().shape).take_front(axes), b.node->type().shape);
  return llvm::all_of(
      pairs, [](const auto& pair) { return (std::get<0>(pair) == 1) == (std::get<1>(pair) == 1); });
}

/// A parameter with a value for each channel, as a vector. Null for any other term.
Node* per_channel(const Arguments& args, const Term& term) {
  const Shape& result = args.call().example;
  const int64_t after = std::ssize(result) - 2;
  if (after < 0 || result[1] == 1 || args->depends_on_input(term.node) ||
      std::ssize(term.example) <= after)
    return nullptr;
  const bool fits =
      *(term.example.rbegin() + after) == result[1] && element_count(term.example) == result[1];
  return fits ? args->reshape(term.node, {args->size(result[1])}) : nullptr;
}

/// Null stands for no gain, or no shift.
Node* affine(const Arguments& args, Node* input, Node* gain, Node* shift) {
  const auto all = [&](double value) {
    return args->expand(args->scalar(value), {args->size(args.call().example[1])});
  };
  return args->by_channel(input, [&](Node* x) {
    return args->add({Op::Affine, {x, gain ? gain : all(1), shift ? shift : all(0)}});
  });
}

/// a + alpha * b
Node* float_sum(const Arguments& args, const Term& a, const Term& b, double alpha) {
  if (b.number) return args->line(a.node, 1, alpha * *b.number);
  if (a.number) return args->line(b.node, alpha, *a.number);
  if (a.is_data && b.is_data && stay_alike(a, b)) {
    return args->add({Op::Add, {a.node, b.node}, attrs::Add{alpha}});
  }
  if (Node* shift = per_channel(args, b); shift && a.is_data)
    return affine(args, a.node, nullptr, args->line(shift, alpha));
  if (Node* shift = per_channel(args, a); shift && b.is_data)
    return affine(args, args->line(b.node, alpha), nullptr, shift);
  return args->binary(Binary::Add, a.node, args->line(b.node, alpha));
}

Node* float_product(const Arguments& args, const Term& a, const Term& b) {
  if (a.number || (!a.is_data && b.is_data)) return float_product(args, b, a);
  if (b.number) return args->line(a.node, *b.number);
  if (Node* gain = per_channel(args, b); gain && a.is_data)
    return affine(args, a.node, gain, nullptr);
  // An example of one pixel hides which side broadcasts.
  const Shape& result = args.call().example;
  const auto is_gate = [&](const Shape& shape) {
    return result.size() == 4 && shape == Shape{result[0], result[1], 1, 1};
  };
  const bool has_int8_form =
      a.is_data && args->depends_on_input(b.node) && !is_gate(result) &&
      (b.is_data ? stay_alike(a, b) : is_gate(b.example) && stay_alike(a, b, 2));
  return has_int8_form ? args->add({Op::Mul, {a.node, b.node}})
                       : args->binary(Binary::Mul, a.node, b.node);
}

Node* sum(const Arguments& args) {
  const bool is_reversed = args.name() == "rsub";
  const ir::Expr& a = args[is_reversed ? "other" : "self"];
  const ir::Expr& b = args[is_reversed ? "self" : "other"];
  const double alpha = args.real("alpha") * (args.name() == "add" ? 1 : -1);
  if (computed_in(args) == DType::F32) return float_sum(args, {args, a}, {args, b}, alpha);
  Node* term = args.value(b, DType::I64);
  if (alpha == 0 || (alpha != 1 && args.call().dtype != DType::Bool))
    term = args->binary(Binary::Mul, term, args->scalar(alpha, DType::I64));
  return args->cast(args->binary(Binary::Add, args.value(a, DType::I64), term), args.call().dtype);
}

Node* product(const Arguments& args) {
  if (computed_in(args) != DType::F32) return of_both(args, Binary::Mul);
  return float_product(args, {args, args.first()}, {args, args[1]});
}

Node* negation(const Arguments& args) {
  if (computed_in(args) == DType::F32) return args->line(args.data(), -1);
  return args->cast(negated(args, args.value(args.first(), DType::I64)), args.call().dtype);
}

Node* difference(const Arguments& args) {
  Arguments::require(args.integer("n") == 1 && args.call().dtype != DType::Bool,
                     "it has a kernel for first differences of numbers alone");
  const DType dtype = computed_in(args);
  NodeSpec parts{Op::Cat, {}, attrs::Axis{args.axis()}};
  for (const std::string_view name : {"prepend", "self", "append"}) {
    if (args.has(name)) parts.operands.push_back(args.value(args[name], dtype));
  }
  Node* x = parts.operands.size() > 1 ? args->add(parts) : parts.operands[0];
  Node* later = args->slice(x, args.axis(), args->size(1), args->size(INT64_MAX));
  Node* earlier = args->slice(x, args.axis(), args->size(0), args->size(-1));
  return args->cast(args->binary(Binary::Add, later, negated(args, earlier)), args.call().dtype);
}

/// What is left of a division that rounds towards 0. It has the sign of `a`.
Node* truncated_remainder(const Arguments& args, Node* a, Node* b) {
  Node* rest = args->binary(Binary::Remainder, magnitude(args, a), magnitude(args, b));
  return args->where(args->compare(Comparison::Lt, a, args->scalar(0, a->type().dtype)),
                     negated(args, rest), rest);
}

/// fmod, and the division that goes with it.
Node* towards_zero(const Arguments& args) {
  Node* a = promoted(args, args.first());
  Node* b = promoted(args, args[1]);
  if (args.name() == "fmod") return args->cast(truncated_remainder(args, a, b), args.call().dtype);
  if (a->type().is_float())
    return args->pointwise(args->binary(Binary::Div, a, b), "aten::trunc($0)", Unary::Trunc);
  Node* multiple = args->binary(Binary::Add, a, negated(args, truncated_remainder(args, a, b)));
  return args->cast(args->binary(Binary::FloorDiv, multiple, b), args.call().dtype);
}

Node* quotient(const Arguments& args) {
  if (args.has("rounding_mode"))
    return args["rounding_mode"].text == "floor" ? of_both(args, Binary::FloorDiv)
                                                 : towards_zero(args);
  Arguments::require(args.call().dtype == DType::F32, "it has a kernel for float32 alone");
  const Term a(args, args.first());
  const Term b(args, args[1]);
  if (b.number) {
    return args->pointwise(a.node, sformat("aten::div.Scalar($0, {})", ir::float_text(*b.number)),
                           Unary::Divide, *b.number);
  }
  if (Node* divisor = per_channel(args, b); divisor && a.is_data) {
    return affine(args, a.node, args->pointwise(divisor, "aten::reciprocal($0)", Unary::Reciprocal),
                  nullptr);
  }
  return args->binary(Binary::Div, a.node, b.node);
}

Node* power(const Arguments& args) {
  const std::optional<double> exponent = args.number(args[1]);
  if (!exponent || args.call().dtype != DType::F32) return of_both(args, Binary::Pow);
  Node* x = args.value(args.first(), DType::F32);
  static const std::map<double, Unary> quick = {
      {-1, Unary::Reciprocal}, {-0.5, Unary::Rsqrt}, {0.5, Unary::Sqrt}, {2, Unary::Square}};
  if (const auto found = quick.find(*exponent); found != quick.end()) {
    return args->pointwise(x, sformat("aten::{}($0)", spelled(found->second)), found->second);
  }
  if (*exponent == 3) return args->binary(Binary::Mul, args->binary(Binary::Mul, x, x), x);
  return args->pointwise(x, sformat("aten::pow.Tensor_Scalar($0, {})", ir::float_text(*exponent)),
                         Unary::Power, *exponent);
}

/// addcmul and addcdiv.
Node* add_combined(const Arguments& args) {
  Node* term = args->binary(args.name() == "addcmul" ? Binary::Mul : Binary::Div,
                            args.data(args["tensor1"]), args.data(args["tensor2"]));
  return args->binary(Binary::Add, args.data(), args->line(term, args.real("value")));
}

Node* lerp(const Arguments& args) {
  Node* way = args->binary(Binary::Add, args.data(args["end"]), args->line(args.data(), -1));
  return args->binary(Binary::Add, args.data(),
                      args->binary(Binary::Mul, way, args.value(args["weight"], DType::F32)));
}

Node* comparison(const Arguments& args) {
  const DType dtype =
      args.is_floating(args.first()) || args.is_floating(args[1]) ? DType::F32 : DType::I64;
  Arguments::require(args.tensor()->type().dtype != DType::F64, "it has no kernel for float64");
  // A lone integer gets the type of the integers that it is compared with, in which -1 may be 255.
  const DType own = args.tensor()->type().dtype;
  const bool narrows = dtype == DType::I64 && own != DType::Bool && args.example(args[1]).empty() &&
                       (args.rank() > 0 || args.number(args[1]));
  Node* other = args->cast(args.value(args[1], narrows ? own : dtype), dtype);
  Node* result =
      args->compare(named<Comparison>(args.name()), args.value(args.first(), dtype), other);
  return args->cast(result, args.call().dtype);
}

/// isnan, isinf and isfinite.
Node* classified(const Arguments& args) {
  Node* x = args.data();
  if (args.name() == "isnan") return args->compare(Comparison::Ne, x, x);
  return args->compare(args.name() == "isinf" ? Comparison::Eq : Comparison::Lt, magnitude(args, x),
                       args->scalar(std::numeric_limits<double>::infinity()));
}

Node* nan_to_num(const Arguments& args) {
  using Limits = std::numeric_limits<float>;
  Node* x = args.data();
  const auto replaced = [&](Comparison test, Node* other, std::string_view by, double otherwise,
                            Node* rest) {
    return args->where(args->compare(test, x, other), args->scalar(args.real_or(by, otherwise)),
                       rest);
  };
  Node* result = replaced(Comparison::Ne, x, "nan", 0, x);
  result =
      replaced(Comparison::Eq, args->scalar(Limits::infinity()), "posinf", Limits::max(), result);
  return replaced(Comparison::Eq, args->scalar(-Limits::infinity()), "neginf", Limits::lowest(),
                  result);
}

Node* logic(const Arguments& args) {
  Arguments::require(args.call().dtype == DType::Bool, "it has no kernel for the bits of integers");
  const llvm::StringRef name = args.name();
  const auto truth = [&](size_t i) {
    return args->cast(args.value(args[i], DType::Bool), DType::I64);
  };
  if (name.contains("not"))
    return args->compare(Comparison::Eq, truth(0), args->scalar(0, DType::I64));
  if (name.contains("xor")) return args->compare(Comparison::Ne, truth(0), truth(1));
  return args->cast(
      args->binary(name.contains("and") ? Binary::Min : Binary::Max, truth(0), truth(1)),
      DType::Bool);
}

Node* where(const Arguments& args) {
  const DType dtype = args.call().dtype;
  return args->where(args.value(args.first(), DType::Bool), args.value(args["self"], dtype),
                     args.value(args["other"], dtype));
}

Node* masked_fill(const Arguments& args) {
  return args->where(args.value(args["mask"], DType::Bool),
                     args.value(args["value"], args.call().dtype), args.tensor());
}

}  // namespace

Importers arithmetic_importers() {
  using Args = const Arguments&;
  return {
      {{"add", "rsub", "sub", "subtract"}, sum},
      {{"addcdiv", "addcmul"}, add_combined},
      {{"__and__", "__or__", "__xor__", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor",
        "logical_and", "logical_not", "logical_or", "logical_xor"},
       logic},
      {{"diff"}, difference},
      {{"div", "divide", "true_divide"}, quotient},
      {{"eq", "ge", "gt", "le", "lt", "ne"}, comparison},
      {{"floor_divide"}, [](Args args) { return of_both(args, Binary::FloorDiv); }},
      {{"fmod"}, towards_zero},
      {{"isfinite", "isinf", "isnan"}, classified},
      {{"lerp"}, lerp},
      {{"masked_fill"}, masked_fill},
      {{"maximum"}, [](Args args) { return of_both(args, Binary::Max); }},
      {{"minimum"}, [](Args args) { return of_both(args, Binary::Min); }},
      {{"mul", "multiply"}, product},
      {{"nan_to_num"}, nan_to_num},
      {{"neg"}, negation},
      {{"pow"}, power},
      {{"remainder"}, [](Args args) { return of_both(args, Binary::Remainder); }},
      {{"where"}, where},
  };
}

}  // namespace qatc::frontend
