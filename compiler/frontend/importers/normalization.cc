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

/// A layer norm over each group, and then a gain and a shift for each channel.
Node* group_norm(const Arguments& args) {
  Arguments::require(!args.has("running_mean"), "it keeps running statistics");
  Node* input = args.data();
  Node* groups = args.has("num_groups") ? args.size(args["num_groups"]) : args->size_of(input, 1);
  Node* x = args->reshape(input, {args->size_of(input, 0), groups, args->size(-1)});
  x = args->add({Op::LayerNorm, {x}, attrs::LayerNorm{2, args.real("eps")}});
  x = args->reshape(x, args->sizes_of(input));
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
