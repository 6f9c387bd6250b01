// The importer table: from each spelling of an op in ATen to the one op of the IR.
#include "compiler/frontend/aten_call.h"

#include "compiler/frontend/arguments.h"

namespace qatc::frontend {
namespace {

using ir::Node;
using ir::NodeSpec;
using ir::Op;

Ints conv_padding(const Arguments& args, const Shape& weight) {
  if (args["padding"].kind != ir::Expr::Kind::String) return args.pair("padding");
  Ints padding = {0, 0};
  if (args["padding"].text == "valid") return padding;
  for (const int axis : {0, 1}) {
    const int64_t total = args.pair("dilation")[axis] * (weight[2 + axis] - 1);
    Arguments::require(total % 2 == 0, "its padding is not the same on both sides");
    padding[axis] = total / 2;
  }
  return padding;
}

Node* convolution(const Arguments& args) {
  Arguments::require(!args.has("transposed") || !args.integer("transposed"),
                     "transposed convolution has no kernel");
  Node* input = args.image();
  Node* weight = args.parameter("weight");
  return args.add({Op::Conv2d,
                   {input, weight, args.parameter("bias")},
                   {{"stride", args.pair("stride")},
                    {"padding", conv_padding(args, weight->type().shape)},
                    {"dilation", args.pair("dilation")},
                    {"groups", args.integer("groups")}}});
}

Node* linear(const Arguments& args) {
  Node* weight = args.parameter("weight");
  Node* bias = args.parameter("bias");
  Arguments::require(
      weight->type().rank() == 2 && (!bias || bias->type().shape == Shape{weight->type().shape[0]}),
      "its weight is no matrix with a bias for each row");
  return args.add({Op::Linear, {args.data(), weight, bias}});
}

Node* batch_norm(const Arguments& args) {
  Arguments::require(args.has("running_mean"), "it keeps no running statistics");
  return args.add({Op::BatchNorm,
                   {args.data(), args.parameter("weight"), args.parameter("bias"),
                    args.parameter("running_mean"), args.parameter("running_var")},
                   {{"eps", args.real("eps")}, {"momentum", args.real("momentum")}}});
}

template <Op kOp>
Node* unary(const Arguments& args) {
  return args.add({kOp, {args.data()}});
}

Node* pointwise(const Arguments& args) {
  Arguments::require(args.call().operands.size() == 1, "one of its options is computed");
  return args.add({Op::Pointwise, {args.data()}, {{"call", args.call().expr.print()}}});
}

/// hardtanh and clamp, which may be a ReLU or a ReLU6.
Node* clamp(const Arguments& args) {
  const bool is_hardtanh = args.has("min_val");
  const std::string_view low = is_hardtanh ? "min_val" : "min";
  const std::string_view high = is_hardtanh ? "max_val" : "max";
  if (!args.has(low) || args.real(low) != 0 || (args.has(high) && args.real(high) != 6))
    return pointwise(args);
  return args.add({args.has(high) ? Op::Relu6 : Op::Relu, {args.data()}});
}

template <int kSign>
Node* add(const Arguments& args) {
  NodeSpec spec{Op::Add, {args.data(), args.data(args["other"])}};
  Arguments::require(args.operand(args["self"]).example == args.operand(args["other"]).example,
                     "it broadcasts");
  if (const double alpha = kSign * args.real("alpha"); alpha != 1)
    spec.attributes.set("alpha", alpha);
  return args.add(std::move(spec));
}

Node* mul(const Arguments& args) {
  const Shape& result = args.call().example;
  const auto is_per_channel = [&](const Shape& shape) {
    return result.size() == 4 && shape == Shape{result[0], result[1], 1, 1};
  };
  const bool swapped = args.operand(args["self"]).example != result;
  const ir::Expr& input = args[swapped ? "other" : "self"];
  const ir::Expr& factors = args[swapped ? "self" : "other"];
  const Shape& shape = args.operand(factors).example;
  Arguments::require(
      args.operand(input).example == result && (shape == result || is_per_channel(shape)),
      "it broadcasts other than by channel");
  Arguments::require(!is_per_channel(result),
                     "its example is one pixel, which hides how it broadcasts");
  return args.add({Op::Mul, {args.data(input), args.data(factors)}});
}

Node* cat(const Arguments& args) {
  const int64_t rank = std::ssize(args.call().example);
  NodeSpec spec{Op::Cat, {}, {{"axis", args.axis("dim", rank)}}};
  for (const ir::Expr& part : args["tensors"].items) {
    Arguments::require(element_count(args.operand(part).example) > 0, "one of its parts is empty");
    spec.operands.push_back(args.data(part));
  }
  return args.add(std::move(spec));
}

NodeSpec pooling(Op op, const Arguments& args) {
  const Ints kernel = args.pair("kernel_size");
  return {op,
          {args.image()},
          {{"kernel", kernel},
           {"stride", args.integers("stride").empty() ? kernel : args.pair("stride")},
           {"padding", args.pair("padding")},
           {"ceil_mode", args.integer("ceil_mode")}}};
}

Node* max_pool(const Arguments& args) {
  NodeSpec spec = pooling(Op::MaxPool2d, args);
  spec.attributes.set("dilation", args.pair("dilation"));
  return args.add(std::move(spec));
}

Node* avg_pool(const Arguments& args) {
  Arguments::require(!args.has("divisor_override"), "it overrides the divisor");
  NodeSpec spec = pooling(Op::AvgPool2d, args);
  spec.attributes.set("count_padding", args.integer("count_include_pad"));
  return args.add(std::move(spec));
}

Node* adaptive_avg_pool(const Arguments& args) {
  return args.add({Op::AdaptiveAvgPool2d, {args.image()}, {{"size", args.pair("output_size")}}});
}

Node* flatten_axes(const Arguments& args, Node* input, int64_t first, int64_t last) {
  return args.add({Op::Flatten, {input}, {{"first", first}, {"last", last}}});
}

Node* mean(const Arguments& args) {
  Ints axes = args.integers("dim");
  for (int64_t& axis : axes) axis = (axis + 4) % 4;
  Arguments::require(axes == Ints{2, 3} || axes == Ints{3, 2},
                     "it is no mean over height and width");
  Node* pooled = args.add({Op::AdaptiveAvgPool2d, {args.image()}, {{"size", Ints{1, 1}}}});
  return args.integer("keepdim") ? pooled : flatten_axes(args, pooled, 1, 3);
}

template <Op kOp>
Node* upsample(const Arguments& args) {
  NodeSpec spec{kOp, {args.image()}};
  if (args.has("align_corners"))
    spec.attributes.set("align_corners", args.integer("align_corners"));
  if (args.has("output_size")) {
    Arguments::require(!args.has("scales_h") && !args.has("scales_w"), "it has a size and scales");
    llvm::append_range(spec.operands, args.sizes("output_size"));
  } else {
    spec.attributes.set("scale_h", args.real(args["scale_factors"].items.at(0)));
    spec.attributes.set("scale_w", args.real(args["scale_factors"].items.at(1)));
  }
  return args.add(std::move(spec));
}

template <bool kWholeChannels>
Node* dropout(const Arguments& args) {
  NodeSpec spec{Op::Dropout, {args.data()}, {{"p", args.real("p")}}};
  if (kWholeChannels) spec.attributes.set("whole_channels", int64_t{1});
  return args.add(std::move(spec));
}

Node* flatten(const Arguments& args) {
  Arguments::require(args.rank() > 0, "its input is a lone number");
  return flatten_axes(args, args.data(), args.axis("start_dim", args.rank()),
                      args.axis("end_dim", args.rank()));
}

Node* reshape(const Arguments& args) {
  return args.builder().reshape(args.data(), args.sizes(args.has("shape") ? "shape" : "size"));
}

Node* unsqueeze(const Arguments& args) {
  std::vector<Node*> sizes = args.builder().sizes_of(args.data());
  sizes.insert(sizes.begin() + args.axis("dim", args.rank() + 1), args.builder().size(1));
  return args.builder().reshape(args.data(), sizes);
}

/// Drops those of the asked axes that were 1 in the example.
Node* squeeze(const Arguments& args) {
  const Shape& example = args.operand(args["self"]).example;
  const int64_t rank = args.rank();
  const Ints named = args.has("dim") ? args.integers("dim") : Ints();
  std::vector<Node*> sizes;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const bool asked =
        named.empty() || llvm::is_contained(named, axis) || llvm::is_contained(named, axis - rank);
    if (!asked || example[axis] != 1) sizes.push_back(args.builder().size_of(args.data(), axis));
  }
  return args.builder().reshape(args.data(), sizes);
}

/// Copies, changes of memory format or device, and casts to the type that the tensor has.
Node* identity(const Arguments& args) {
  Node* input = args.operand(args.call().expr.items.at(0)).node;
  Arguments::require(input->type().dtype == args.call().dtype, "it changes the element type");
  return input;
}

using Importer = Node* (*)(const Arguments&);

Importer find_importer(std::string_view function) {
  static const std::map<std::string_view, Importer> table = {
      {"aten::_convolution", convolution},
      {"aten::_convolution_mode", convolution},
      {"aten::_unsafe_view", reshape},
      {"aten::adaptive_avg_pool2d", adaptive_avg_pool},
      {"aten::add", add<1>},
      {"aten::alias", identity},
      {"aten::avg_pool2d", avg_pool},
      {"aten::batch_norm", batch_norm},
      {"aten::cat", cat},
      {"aten::clamp", clamp},
      {"aten::clamp_min", clamp},
      {"aten::clone", identity},
      {"aten::concat", cat},
      {"aten::concatenate", cat},
      {"aten::contiguous", identity},
      {"aten::conv2d", convolution},
      {"aten::convolution", convolution},
      {"aten::cpu", identity},
      {"aten::dropout", dropout<false>},
      {"aten::elu", pointwise},
      {"aten::feature_dropout", dropout<true>},
      {"aten::flatten", flatten},
      {"aten::gelu", pointwise},
      {"aten::hardsigmoid", pointwise},
      {"aten::hardswish", pointwise},
      {"aten::hardtanh", clamp},
      {"aten::leaky_relu", pointwise},
      {"aten::linear", linear},
      {"aten::max_pool2d", max_pool},
      {"aten::mean", mean},
      {"aten::mish", pointwise},
      {"aten::mul", mul},
      {"aten::relu", unary<Op::Relu>},
      {"aten::relu6", unary<Op::Relu6>},
      {"aten::reshape", reshape},
      {"aten::selu", pointwise},
      {"aten::sigmoid", pointwise},
      {"aten::silu", pointwise},
      {"aten::softplus", pointwise},
      {"aten::squeeze", squeeze},
      {"aten::sub", add<-1>},
      {"aten::tanh", pointwise},
      {"aten::to", identity},
      {"aten::type_as", identity},
      {"aten::unsqueeze", unsqueeze},
      {"aten::upsample_bilinear2d", upsample<Op::UpsampleBilinear2d>},
      {"aten::upsample_nearest2d", upsample<Op::UpsampleNearest2d>},
      {"aten::view", reshape},
  };
  const auto found = table.find(function);
  return found == table.end() ? nullptr : found->second;
}

}  // namespace

Node* import_call(Builder& builder, const AtenCall& call) {
  NodeSpec spec{Op::Aten, {}, {{"call", call.result().print()}}, {call.dtype, call.example}};
  for (const AtenCall::Operand& operand : call.operands) spec.operands.push_back(operand.node);
  // A constant expression keeps its exact shape. It is folded once training can no longer change
  // it.
  if (llvm::none_of(spec.operands, [&](Node* node) { return builder.depends_on_input(node); })) {
    return builder.add(std::move(spec));
  }
  std::string reason = "it has no kernel";
  try {
    const Importer importer = find_importer(call.expr.function());
    if (importer && (call.dtype == DType::F32 || importer == identity))
      return importer(Arguments(builder, call));
  } catch (Arguments::Unsupported& unsupported) {
    reason = std::move(unsupported.reason);
  }
  spec.attributes.set(std::string(ir::kFloatReason), reason);
  std::ranges::fill(spec.type.shape, kDynamic);
  return builder.add(std::move(spec));
}

}  // namespace qatc::frontend
