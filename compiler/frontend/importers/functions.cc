// Functions of one number, and dropout.

#include "compiler/ir/lexer.h"

#include "compiler/frontend/importers/importers.h"

namespace qatc::frontend {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// The call itself, as the runtime's `function`.
Node* as_function(const Arguments& args, Unary function, double a = 0, double b = 0) {
  Arguments::require(args.call().operands.size() == 1, "one of its options is computed");
  Node* x = args.is_floating(args.first()) ? args.data() : args.value(args.first(), DType::F32);
  return args->pointwise(x, args.call().expr.print(), function, a, b);
}

Node* of_the_same_name(const Arguments& args) {
  Arguments::require(!args.has("decimals"), "it rounds to decimals");
  return as_function(args, named<Unary>(args.name()));
}

Node* absolute(const Arguments& args) {
  if (args.call().dtype == DType::F32) return of_the_same_name(args);
  Node* x = args.value(args.first(), computed_in(args));
  return args->cast(magnitude(args, x), args.call().dtype);
}

Node* activation(const Arguments& args, Op op) {
  return args->by_channel(args.data(), [&](Node* x) { return args->add({op, {x}}); });
}

/// hardtanh and the clamps, which may be a ReLU or a ReLU6.
Node* clamp(const Arguments& args) {
  const bool is_hardtanh = args.has("min_val");
  const std::string_view low = is_hardtanh ? "min_val" : "min";
  const std::string_view high = is_hardtanh ? "max_val" : "max";
  const auto is_fixed = [&](std::string_view name) {
    return !args.has(name) || args.number(args[name]);
  };
  if (args.call().dtype != DType::F32 || !is_fixed(low) || !is_fixed(high)) {
    Node* x = promoted(args, args.first());
    if (args.has(low)) x = args->binary(Binary::Max, x, promoted(args, args[low]));
    if (args.has(high)) x = args->binary(Binary::Min, x, promoted(args, args[high]));
    return args->cast(x, args.call().dtype);
  }
  const double most = args.real_or(high, kInfinity);
  const double least = std::min(args.real_or(low, -kInfinity), most);
  if (least == 0 && (most == 6 || most == kInfinity))
    return activation(args, most == 6 ? Op::Relu6 : Op::Relu);
  const std::string call =
      sformat("aten::clamp($0, {}, {})", ir::float_text(least), ir::float_text(most));
  return args->pointwise(args.data(), call, Unary::Clamp, least, most);
}

Node* elu(const Arguments& args) {
  if (args.name() == "selu")
    return as_function(args, Unary::Elu, 1.7580993408473766, 1.0507009873554805);
  const double alpha = args.real("alpha");
  const double scale = args.real_or("scale", 1);
  const double stretch = args.name() == "celu" ? 1 / alpha : args.real("input_scale");
  if (stretch == 1) return as_function(args, Unary::Elu, alpha * scale, scale);
  Arguments::require(stretch > 0, "it mirrors its input");
  const std::string call = sformat("aten::elu($0, {}, {})", ir::float_text(alpha * stretch),
                                   ir::float_text(scale / stretch));
  return args->pointwise(args->line(args.data(), stretch), call, Unary::Elu, alpha * scale,
                         scale / stretch);
}

Node* threshold(const Arguments& args) {
  if (args.real("threshold") == 0 && args.real("value") == 0) return activation(args, Op::Relu);
  Node* below = args->compare(Comparison::Le, args.data(), args->scalar(args.real("threshold")));
  return args->where(below, args->scalar(args.real("value")), args.data());
}

Node* prelu(const Arguments& args) {
  Nodes sizes(std::max<int64_t>(args.rank() - 1, 0), args->size(1));
  if (!sizes.empty()) sizes[0] = args->size(element_count(args.example(args["weight"])));
  return args->binary(Binary::Prelu, args.data(), args->reshape(args.data(args["weight"]), sizes));
}

Node* glu(const Arguments& args) {
  Node* x = args.data();
  Node* half =
      args->arithmetic(SizeFunction::FloorDiv, args->size_of(x, args.axis()), args->size(2));
  Node* gate = args->pointwise(args->slice(x, args.axis(), half, args->size(INT64_MAX)),
                               "aten::sigmoid($0)", Unary::Sigmoid);
  return args->binary(Binary::Mul, args->slice(x, args.axis(), args->size(0), half), gate);
}

Node* dropout(const Arguments& args) {
  return args->add({Op::Dropout,
                    {args.data()},
                    attrs::Dropout{args.real("p"), args.name() == "feature_dropout"}});
}

}  // namespace

Importers function_importers() {
  using Args = const Arguments&;
  return {
      {{"abs"}, absolute},
      {{"ceil",  "cos",   "erf",  "exp",    "floor",      "hardsigmoid", "hardswish", "log",
        "log10", "log1p", "log2", "mish",   "reciprocal", "round",       "rsqrt",     "sigmoid",
        "sign",  "sin",   "sqrt", "square", "tanh",       "trunc"},
       of_the_same_name},
      {{"clamp", "clamp_max", "clamp_min", "clip", "hardtanh"}, clamp},
      {{"celu", "elu", "selu"}, elu},
      {{"dropout", "feature_dropout"}, dropout},
      {{"gelu"},
       [](Args args) {
         return as_function(args, args["approximate"].text == "tanh" ? Unary::GeluTanhPolynomial
                                                                     : Unary::GeluPolynomial);
       }},
      {{"glu"}, glu},
      {{"leaky_relu"},
       [](Args args) { return as_function(args, Unary::LeakyRelu, args.real("negative_slope")); }},
      {{"prelu"}, prelu},
      {{"relu"}, [](Args args) { return activation(args, Op::Relu); }},
      {{"relu6"}, [](Args args) { return activation(args, Op::Relu6); }},
      {{"silu"}, [](Args args) { return as_function(args, Unary::SiluPolynomial); }},
      {{"softplus"},
       [](Args args) {
         return as_function(args, Unary::Softplus, args.real("beta"), args.real("threshold"));
       }},
      {{"threshold"}, threshold},
  };
}

}  // namespace qatc::frontend
