// Batch, layer, group, instance and RMS norm.

#include "compiler/frontend/importers/importers.h"

namespace qatc::frontend {
namespace {

Node* batch_norm(const Arguments& args) {
  Arguments::require(args.has("running_mean") && args.item() == 0,
                     "it keeps no running statistics");
  return args->by_channel(args.data(), [&](Node* x) {
    return args->add({Op::BatchNorm,
                      {x, args.parameter("weight"), args.parameter("bias"),
                       args.parameter("running_mean"), args.parameter("running_var")},
                      attrs::BatchNorm{args.real("eps"), args.real("momentum")}});
  });
}

int64_t first_normalized_axis(const Arguments& args) {
  return args.rank() - std::ssize(args["normalized_shape"].items);
}

Node* layer_norm(const Arguments& args) {
  Arguments::require(args.item() == 0, "it has no kernel that gives its statistics");
  Arguments::require(args.has("weight") || !args.has("bias"), "it has a bias, but no weight");
  return args->add({Op::LayerNorm,
                    {args.data(), args.parameter("weight"), args.parameter("bias")},
                    attrs::LayerNorm{first_normalized_axis(args), args.real("eps")}});
}

Node* rms_norm(const Arguments& args) {
  Ints axes;
  llvm::append_range(axes, llvm::seq(first_normalized_axis(args), args.rank()));
  Node* power = args->reduce(Reduction::Mean,
                             args->pointwise(args.data(), "aten::square($0)", Unary::Square), axes);
  power = args->line(power, 1, args.real_or("eps", std::numeric_limits<float>::epsilon()));
  Node* x = args->binary(Binary::Mul, args.data(),
                         args->pointwise(power, "aten::rsqrt($0)", Unary::Rsqrt));
  return args.has("weight") ? args->binary(Binary::Mul, x, args.data(args["weight"])) : x;
}

/// An instance norm by its running statistics. It is not folded into the layer before it, since in
/// training it goes by its input's.
Node* frozen_instance_norm(const Arguments& args) {
  const auto by_channel = [&](Node* x) {
    while (x->type().rank() < args.rank() - 1) x = args->unsqueeze(x, 1);
    return x;
  };
  Node* gain = args->pointwise(args->line(args.parameter("running_var"), 1, args.real("eps")),
                               "aten::rsqrt($0)", Unary::Rsqrt);
  if (args.has("weight")) gain = args->binary(Binary::Mul, gain, args.parameter("weight"));
  Node* shift = args->binary(Binary::Mul, negated(args, args.parameter("running_mean")), gain);
  if (args.has("bias")) shift = args->binary(Binary::Add, shift, args.parameter("bias"));
  return args->binary(Binary::Add, args->binary(Binary::Mul, args.data(), by_channel(gain)),
                      by_channel(shift));
}

/// A layer norm over each group, and then a gain and a shift for each channel.
Node* group_norm(const Arguments& args) {
  if (args.has("running_mean")) return frozen_instance_norm(args);
  Node* input = args.data();
  Node* groups = args.has("num_groups") ? args.size(args["num_groups"]) : args->size_of(input, 1);
  const Nodes sizes = args->sizes_of(input);
  Node* each = args->arithmetic(SizeFunction::FloorDiv,
                                args->product(llvm::ArrayRef(sizes).drop_front()), groups);
  Node* x = args->reshape(input, {sizes[0], groups, each});
  x = args->add({Op::LayerNorm, {x}, attrs::LayerNorm{2, args.real("eps")}});
  x = args->reshape(x, sizes);
  if (!args.has("weight") && !args.has("bias")) return x;
  const auto or_all = [&](std::string_view name, double value) {
    return args.has(name) ? args.parameter(name)
                          : args->expand(args->scalar(value), {args->size(args.call().example[1])});
  };
  return args->add({Op::Affine, {x, or_all("weight", 1), or_all("bias", 0)}});
}

}  // namespace

Importers normalization_importers() {
  return {
      {{"_native_batch_norm_legit_no_training", "batch_norm", "native_batch_norm"}, batch_norm},
      {{"group_norm", "instance_norm"}, group_norm},
      {{"layer_norm", "native_layer_norm"}, layer_norm},
      {{"rms_norm"}, rms_norm},
  };
}

}  // namespace qatc::frontend
