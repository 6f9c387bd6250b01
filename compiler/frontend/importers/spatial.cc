// Pooling and resizing of one, two and three axes. All become ops on images.

#include "compiler/frontend/importers/importers.h"

namespace qatc::frontend {
namespace {

/// The options of the image's height and width are those of these spatial axes. kNoAxis stands for
/// one that the op is to leave as it is.
using Axes = std::array<int64_t, 2>;
constexpr int64_t kNoAxis = -1;

Pair pick(const Ints& values, Axes axes, int64_t neutral) {
  return {axes[0] == kNoAxis ? neutral : values[axes[0]],
          axes[1] == kNoAxis ? neutral : values[axes[1]]};
}

/// The digit in the op's name.
int64_t spatial_axes(const Arguments& args) {
  const int64_t count = args.name().at(args.name().find_first_of("123")) - '0';
  Arguments::require(args.rank() == count + 2, "it has a kernel for batches alone");
  return count;
}

/// Every op here is separable, so a volume takes two steps: its planes, and then its depth.
Node* on_images(const Arguments& args, const std::function<Node*(Node*, Axes)>& step) {
  Node* x = args.data();
  const int64_t count = spatial_axes(args);
  if (count == 2) return step(x, {0, 1});
  if (count == 1) return image_as_line(args, step(line_as_image(args, x), {kNoAxis, 0}));
  Node* planes = step(args->flatten(args->transpose(x, 1, 2), 0, 1), {1, 2});
  Node* columns = args->flatten(images_as_volume(args, planes, args->size_of(x, 0)), 3, 4);
  return args->unflatten(step(columns, {0, kNoAxis}), 3,
                         {args->size_of(planes, 2), args->size_of(planes, 3)});
}

bool is_extent_of(const Node* size, const Node* tensor) {
  return size->is(Op::SizeOf) && &size->input() == tensor;
}

/// For each window along one axis, the coordinates that it holds: [windows, taps]. One of them may
/// come again, where a window is shorter than the others.
Node* window_coordinates(const Arguments& args, int64_t axis, Node* windows) {
  const auto with = [&](Binary function, Node* x, Node* size) {
    return args->binary(function, x, args->boxed(size, DType::I64));
  };
  Node* extent = args->size_of(args.data(), 2 + axis);
  Node* window = args->count_to(windows, 1);
  if (!args.has("kernel_size")) {
    Node* scaled = with(Binary::Mul, window, extent);
    Node* last =
        with(Binary::Add, scaled, args->arithmetic(SizeFunction::Sub, extent, args->size(1)));
    Node* taps = args->count_to(
        args->arithmetic(SizeFunction::Add, args->ceil_div(extent, windows), args->size(1)));
    return args->binary(Binary::Min,
                        args->binary(Binary::Add, with(Binary::FloorDiv, scaled, windows), taps),
                        with(Binary::FloorDiv, last, windows));
  }
  const auto option = [&](std::string_view name) {
    return args->size(args.integers(name, spatial_axes(args))[axis]);
  };
  Node* stride = option(args.integers("stride").empty() ? "kernel_size" : "stride");
  Node* start = with(Binary::Add, with(Binary::Mul, window, stride),
                     args->arithmetic(SizeFunction::Sub, args->size(0), option("padding")));
  Node* all =
      args->binary(Binary::Add, start,
                   with(Binary::Mul, args->count_to(option("kernel_size")), option("dilation")));
  Node* first_inside =
      args->binary(Binary::Max, start, with(Binary::Remainder, start, option("dilation")));
  return args->where(args->compare(Comparison::Lt, all, args->boxed(extent, DType::I64)),
                     args->binary(Binary::Max, all, first_inside), first_inside);
}

/// Where in its channel each of the maxima in `pooled` is. Of equal elements it is the first.
Node* positions_of_maxima(const Arguments& args, Node* pooled) {
  const int64_t count = spatial_axes(args);
  Node* places = args->scalar(0, DType::I64);  // It becomes [windows..., taps...].
  for (int64_t axis = 0; axis < count; ++axis) {
    Node* coordinates = window_coordinates(args, axis, args->size_of(pooled, 2 + axis));
    Nodes sizes(2 * count, args->size(1));
    sizes[axis] = args->size_of(coordinates, 0);
    sizes[count + axis] = args->size_of(coordinates, 1);
    Node* extent = args->boxed(args->size_of(args.data(), 2 + axis), DType::I64);
    places = args->binary(Binary::Add, args->binary(Binary::Mul, places, extent),
                          args->reshape(coordinates, sizes));
  }
  places = args->flatten(args->flatten(places, count, 2 * count - 1), 0, count - 1);
  Node* windows = args->index(args->flatten(args.data(), 2, count + 1), 2, {places});
  Node* best = args->reduce(Reduction::ArgMax, windows, {3});
  return args->reshape(args->index(places, 0, {args->count_to(args->size_of(places, 0), 1), best}),
                       args->sizes_of(pooled));
}

Node* adaptive(const Arguments& args, const Ints& size) {
  const Op op = args.name().find("max") != std::string_view::npos ? Op::AdaptiveMaxPool2d
                                                                  : Op::AdaptiveAvgPool2d;
  return on_images(args, [&](Node* image, Axes axes) {
    return args->add({op, {image}, attrs::AdaptivePool{pick(size, axes, 0)}});
  });
}

Node* adaptive_pool(const Arguments& args) {
  const Nodes asked = args.sizes("output_size");
  Ints size;
  for (int64_t axis = 0; axis < spatial_axes(args); ++axis) {
    const Node* extent = asked.at(asked.size() == 1 ? 0 : axis);
    const bool is_kept =
        is_extent_of(extent, args.data()) && extent->get(&attrs::Axis::axis) == 2 + axis;
    Arguments::require(is_kept || extent->is(Op::SizeConstant), "its size is computed");
    size.push_back(is_kept ? 0 : extent->get(&attrs::Size::value));
  }
  Node* pooled = adaptive(args, size);
  return args.item() == 0 ? pooled : positions_of_maxima(args, pooled);
}

/// `avg_pool2d(x, x.size(3))` and its like.
Node* global_pool(const Arguments& args) {
  const Nodes window = args.sizes("kernel_size");
  const int64_t count = spatial_axes(args);
  const Shape& result = args.call().example;
  const Shape input = args.example(args.first());
  const auto is_own = [&](const Node* size) {
    return is_extent_of(size, args.data()) && size->get(&attrs::Axis::axis) >= 2;
  };
  if (!llvm::all_of(window, is_own) || element_count(std::span(result).subspan(2)) != 1 ||
      args.integers("padding", count) != Ints(count) || args.has("divisor_override")) {
    return nullptr;
  }
  const auto along = [&](int64_t axis) { return window.at(window.size() == 1 ? 0 : axis - 2); };
  const auto axes = llvm::seq<int64_t>(2, 2 + count);
  if (llvm::any_of(axes, [&](int64_t axis) {
        return input[along(axis)->get(&attrs::Axis::axis)] != input[axis];
      })) {
    return nullptr;
  }
  for (const int64_t axis : axes)
    args->check(args->arithmetic(SizeFunction::Eq, along(axis), args->size_of(args.data(), axis)),
                1);
  return adaptive(args, Ints(count, 1));
}

Node* pool(const Arguments& args) {
  if (Node* whole = args.item() == 0 ? global_pool(args) : nullptr) return whole;
  const int64_t count = spatial_axes(args);
  const Ints kernel = args.integers("kernel_size", count);
  const Ints stride = args.integers("stride").empty() ? kernel : args.integers("stride", count);
  const bool is_max = args.has("dilation");
  const bool overrides = args.has("divisor_override");
  Arguments::require(!overrides || !args.flag("ceil_mode"),
                     "it overrides the divisor of partial windows");
  Node* pooled = on_images(args, [&](Node* image, Axes axes) {
    NodeSpec spec{
        is_max ? Op::MaxPool2d : Op::AvgPool2d,
        {image},
        attrs::Pool{pick(kernel, axes, 1), pick(stride, axes, 1),
                    pick(args.integers("padding", count), axes, 0), args.flag("ceil_mode")}};
    if (is_max) {
      spec.attributes.set(attrs::MaxPool{pick(args.integers("dilation", count), axes, 1)});
    } else {
      spec.attributes.set(attrs::AvgPool{overrides || args.flag("count_include_pad")});
    }
    return args->add(std::move(spec));
  });
  if (args.item() == 1) return positions_of_maxima(args, pooled);
  if (!overrides) return pooled;
  return args->line(pooled,
                    static_cast<double>(element_count(kernel)) / args.real("divisor_override"));
}

/// The factors, if the op has them. Older files give them beside the size that they lead to.
std::vector<double> scale_factors(const Arguments& args) {
  std::vector<double> scales;
  if (args.has("scale_factors")) {
    for (const ir::Expr& item : args["scale_factors"].items) scales.push_back(args.real(item));
    return scales;
  }
  for (const char* name : {"scales", "scales_d", "scales_h", "scales_w"}) {
    if (args.has(name)) scales.push_back(args.real(name));
  }
  const Shape input = args.example(args.first());
  for (size_t i = 0; i < scales.size(); ++i) {
    const auto extent = static_cast<int64_t>(static_cast<double>(input[2 + i]) * scales[i]);
    Arguments::require(scales.size() + 2 == input.size() && extent == args.call().example[2 + i],
                       "its size and its scales disagree");
  }
  return scales;
}

Node* resize(const Arguments& args) {
  const llvm::StringRef name = args.name();
  NodeSpec kind{name.contains("nearest") ? Op::UpsampleNearest2d : Op::UpsampleBilinear2d};
  if (name.contains("exact")) kind.attributes.set(&attrs::Resize::exact, true);
  if (args.has("align_corners"))
    kind.attributes.set(&attrs::Resize::align_corners, args.flag("align_corners"));
  if (name.contains("cubic") || name.ends_with("_aa")) {
    kind.op = Op::UpsampleFiltered2d;
    kind.attributes.set(&attrs::Resize::cubic, name.contains("cubic"));
    kind.attributes.set(&attrs::Resize::antialias, name.ends_with("_aa"));
  }
  const std::vector<double> scales = scale_factors(args);
  const auto is_fraction = [](double scale) { return scale != std::floor(scale); };
  if (name.starts_with("upsample_nearest") && spatial_axes(args) != 2 &&
      llvm::any_of(scales, is_fraction))
    kind.attributes.set(&attrs::Resize::by_factor, true);
  return on_images(args, [&](Node* image, Axes axes) {
    NodeSpec spec = kind;
    spec.operands = {image};
    for (const int64_t i : {0, 1}) {
      if (scales.empty()) {
        spec.operands.push_back(axes[i] == kNoAxis ? args->size_of(image, 2 + i)
                                                   : args.sizes("output_size").at(axes[i]));
      } else {
        spec.attributes.set(i == 0 ? &attrs::Resize::scale_h : &attrs::Resize::scale_w,
                            axes[i] == kNoAxis ? 1.0 : scales.at(axes[i]));
      }
    }
    return args->add(std::move(spec));
  });
}

Node* grid_sample(const Arguments& args) {
  constexpr int64_t kNearest = 1;  // ATen's number for it; bilinear is 0, and bicubic 2.
  const int64_t mode = args.integer("interpolation_mode");
  Arguments::require(args.rank() == 4 && mode <= kNearest,
                     "it has a kernel for bilinear and nearest samples of images");
  return args->add({Op::GridSample,
                    {args.data(), args.data(args["grid"])},
                    attrs::GridSample{mode == kNearest,
                                      static_cast<ops::GridPadding>(args.integer("padding_mode")),
                                      args.flag("align_corners")}});
}

}  // namespace

Importers spatial_importers() {
  return {
      {{"adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "_adaptive_avg_pool2d",
        "adaptive_max_pool1d", "adaptive_max_pool2d", "adaptive_max_pool3d"},
       adaptive_pool},
      {{"avg_pool1d", "avg_pool2d", "avg_pool3d", "max_pool1d", "max_pool2d", "max_pool3d",
        "max_pool1d_with_indices", "max_pool2d_with_indices", "max_pool3d_with_indices"},
       pool},
      {{"grid_sampler", "grid_sampler_2d"}, grid_sample},
      {{"upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d",
        "_upsample_nearest_exact1d", "_upsample_nearest_exact2d", "_upsample_nearest_exact3d",
        "upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d",
        "_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa"},
       resize},
  };
}

}  // namespace qatc::frontend
