// Convolutions of one, two and three axes, transposed or not. All become conv2d.

#include "compiler/eval/aten_form.h"

#include "compiler/frontend/importers/importers.h"

namespace qatc::frontend {
namespace {

/// The options of a convolution, with an entry for each spatial axis.
struct Options {
  Ints stride, padding, dilation, output_padding;
  int64_t groups;
  bool transposed;

  /// Those of the image, whose height is 1 if the convolution has one axis.
  attrs::Conv of_image() const {
    const auto last_two = [](const Ints& values, int64_t neutral) {
      return Pair{values.size() > 1 ? values[values.size() - 2] : neutral, values.back()};
    };
    return {last_two(stride, 1),
            last_two(padding, 0),
            last_two(dilation, 1),
            groups,
            transposed,
            transposed ? std::optional(last_two(output_padding, 0)) : std::nullopt};
  }
};

/// Puts the taps along the depth beside the channels, and the depth beside the batch.
std::pair<Node*, Node*> volume_as_images(const Arguments& args, Node* x, Node* weight,
                                         const Options& options) {
  const int64_t reach = (weight->type().shape[2] - 1) * options.dilation[0] + 1;
  int64_t stride = options.stride[0];
  if (options.transposed) {  // The same as a plain one, backwards, with zeros between the planes.
    const int64_t margin = reach - 1 - options.padding[0];
    x = args->flatten(args->pad_with_zeros(args->unsqueeze(x, 3), 3, 0, stride - 1), 2, 3);
    x = args->pad_with_zeros(x, 2, margin, margin + options.output_padding[0] - (stride - 1));
    weight = args->add({Op::Flip, {weight}, attrs::Axis{2}});
    stride = 1;
  } else {
    x = args->pad_with_zeros(x, 2, options.padding[0], options.padding[0]);
  }
  x = args->add({Op::Unfold, {x}, attrs::Unfold{2, reach, stride}});
  x = args->slice(x, 5, args->size(0), args->size(INT64_MAX), options.dilation[0]);
  // Whole runs of channels are quicker to move, but a group must stay together.
  const bool taps_first = options.groups == 1;
  x = args->permute(x, taps_first ? Ints{0, 2, 5, 1, 3, 4} : Ints{0, 2, 1, 5, 3, 4});
  if (taps_first) weight = args->transpose(weight, 1, 2);
  return {args->flatten(args->flatten(x, 2, 3), 0, 1), args->flatten(weight, 1, 2)};
}

Node* in_output_order(const Arguments& args, Node* weight, int64_t groups) {
  Shape shape = weight->type().shape;
  shape[0] = std::exchange(shape[1], shape[0] / groups) * groups;
  return args->add({Op::Aten,
                    {weight},
                    attrs::Call{eval::swap_channel_axes(groups).print()},
                    {DType::F32, shape}});
}

Node* convolution(const Arguments& args) {
  Node* x = args.data();
  Node* weight = args.parameter("weight");
  const Shape kernel = args.example(args["weight"]);
  const int64_t axes = std::ssize(kernel) - 2;
  Arguments::require(axes <= 3 && args.rank() == axes + 2, "it has a kernel for batches alone");
  const bool transposed = args.name().starts_with("conv_transpose") || args.flag("transposed");
  const bool is_named = args["padding"].kind == ir::Expr::Kind::String;
  Options options{
      args.integers("stride", axes),   is_named ? Ints(axes) : args.integers("padding", axes),
      args.integers("dilation", axes), transposed ? args.integers("output_padding", axes) : Ints(),
      args.integer("groups"),          transposed};
  for (int64_t axis = 0; axis < axes && args["padding"].text == "same"; ++axis) {
    const int64_t total = options.dilation[axis] * (kernel[2 + axis] - 1);
    options.padding[axis] = total / 2;
    x = args->pad_with_zeros(x, 2 + axis, 0, total % 2);
  }
  if (transposed) weight = in_output_order(args, weight, options.groups);

  const auto on_images = [&](Node* images, Node* filters) {
    return args->add({Op::Conv2d, {images, filters, args.parameter("bias")}, options.of_image()});
  };
  if (axes == 2) return on_images(x, weight);
  if (axes == 1)
    return image_as_line(args, on_images(line_as_image(args, x), args->unsqueeze(weight, 2)));
  const auto [images, filters] = volume_as_images(args, x, weight, options);
  return images_as_volume(args, on_images(images, filters), args->size_of(x, 0));
}

}  // namespace

Importers convolution_importers() {
  return {{{"_convolution", "_convolution_mode", "convolution", "conv1d", "conv2d", "conv3d",
            "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"},
           convolution}};
}

}  // namespace qatc::frontend
