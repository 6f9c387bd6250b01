// Reshapes, permutations, slices, paddings, joins and copies.

#include "compiler/frontend/importers/importers.h"

namespace qatc::frontend {
namespace {

/// Copies, and changes of memory format, device or element type.
Node* copy_of(const Arguments& args) {
  Node* input = args.call().operands.at(0).node;
  return input->type().dtype == args.call().dtype ? input
                                                  : args.value(args.first(), args.call().dtype);
}

Nodes target_sizes(const Arguments& args) {
  if (args.has("other")) return args->sizes_of(args.tensor(args["other"]));
  return args.sizes(args.has("shape") ? "shape" : "size");
}

Node* expand(const Arguments& args) {
  Nodes sizes = target_sizes(args);
  for (int64_t axis = args.rank() - std::ssize(sizes); Node*& size : sizes) {
    if (size->constant_size() == -1) size = args->size_of(args.tensor(), axis);
    ++axis;
  }
  return args->expand(args.tensor(), sizes);
}

/// Drops those of the asked axes that were 1 in the example.
Node* squeeze(const Arguments& args) {
  const Shape example = args.example(args.first());
  const Ints named = args.has("dim") ? args.axes("dim", args.rank()) : Ints();
  Ints axes;
  for (int64_t axis = 0; axis < args.rank(); ++axis) {
    if (args.has("dim") && !llvm::is_contained(named, axis)) continue;
    if (example[axis] == 1) {
      axes.push_back(axis);
    } else if (args.tensor()->type().shape[axis] == kDynamic) {
      args->kept_by_squeeze.push_back(args->size_of(args.tensor(), axis));
    }
  }
  return args->squeeze(args.tensor(), axes);
}

Node* transpose(const Arguments& args) {
  const int64_t rank = args.rank();
  if (rank < 2) return args.tensor();
  if (args.call().names.size() == 1) return args->transpose(args.tensor(), rank - 2, rank - 1);
  return args->transpose(args.tensor(), args.axis(args.call().names[1]),
                         args.axis(args.call().names[2]));
}

Node* move_axes(const Arguments& args) {
  const Ints from = args.axes("source", args.rank());
  Ints order(args.rank(), -1);
  for (const auto [source, destination] : llvm::zip(from, args.axes("destination", args.rank())))
    order[destination] = source;
  for (int64_t axis = 0; axis < args.rank(); ++axis) {
    if (!llvm::is_contained(from, axis)) *llvm::find(order, -1) = axis;
  }
  return args->permute(args.tensor(), order);
}

Node* slice(const Arguments& args) {
  const auto end = [&](std::string_view name, int64_t open) {
    return args.has(name) ? args.size(args[name]) : args->size(open);
  };
  return args->slice(args.tensor(), args.axis(), end("start", 0), end("end", INT64_MAX),
                     args.integer("step"));
}

/// `start` may count from the end.
Node* piece(const Arguments& args, Node* start, Node* length) {
  const std::optional<int64_t> first = start->constant_size();
  const std::optional<int64_t> count = length->constant_size();
  if (first && count && *first < 0 && *count > 0) {
    Node* end = args->size(*first + *count < 0 ? *first + *count : INT64_MAX);
    return args->slice(args.tensor(), args.axis(), start, end);
  }
  if (first.value_or(-1) < 0) {
    Node* wrap = args->arithmetic(SizeFunction::Mul,
                                  args->arithmetic(SizeFunction::Lt, start, args->size(0)),
                                  args->size_of(args.tensor(), args.axis()));
    start = args->arithmetic(SizeFunction::Add, start, wrap);
  }
  return args->slice(args.tensor(), args.axis(), start,
                     args->arithmetic(SizeFunction::Add, start, length));
}

Node* select(const Arguments& args, Node* index) {
  return args->squeeze(piece(args, index, args->size(1)), {args.axis()});
}

/// chunk, split and unbind. The model expects as many pieces as the example gave.
Node* split(const Arguments& args) {
  Arguments::require(args.example(args.first())[args.axis()] > 0, "it splits an empty axis");
  Node* extent = args->size_of(args.tensor(), args.axis());
  if (args.name() != "unbind" && args[1].kind == ir::Expr::Kind::List) {
    const Nodes lengths = args.sizes(args.call().names[1]);
    Node* start = args->size(0);
    for (int64_t i = 0; i < args.item(); ++i)
      start = args->arithmetic(SizeFunction::Add, start, lengths[i]);
    Node* end = args->arithmetic(SizeFunction::Add, start, lengths[args.item()]);
    if (args.item() + 1 == args.call().items)
      args->check(args->arithmetic(SizeFunction::Eq, end, extent), 1);
    return args->slice(args.tensor(), args.axis(), start, end);
  }
  Node* length = args.name() == "unbind" ? args->size(1) : args.size(args[1]);
  if (args.has("chunks")) length = args->ceil_div(extent, length);
  if (args.item() == 0) args->check(args->ceil_div(extent, length), args.call().items);
  if (args.name() == "unbind") return select(args, args->size(args.item()));
  Node* start = args->arithmetic(SizeFunction::Mul, length, args->size(args.item()));
  return args->slice(args.tensor(), args.axis(), start,
                     args->arithmetic(SizeFunction::Add, start, length));
}

Node* join_parts(const Arguments& args) {
  const int64_t axis = args.axis("dim", std::ssize(args.call().example));
  NodeSpec spec{Op::Cat, {}, attrs::Axis{axis}};
  for (const ir::Expr& item : args["tensors"].items) {
    // `cat` skips a tensor of the shape [0], whatever the others' rank.
    if (args.name() != "stack" && args.example(item).size() != args.call().example.size()) {
      args->check(args->size_of(args.tensor(item), 0), 0);
      continue;
    }
    Node* part = args.value(item, args.call().dtype);
    spec.operands.push_back(args.name() == "stack" ? args->unsqueeze(part, axis) : part);
  }
  return args->add(std::move(spec));
}

Node* pad(const Arguments& args) {
  const llvm::StringRef name = args.name();
  using ops::PadMode;
  const PadMode mode = args.has("mode")                  ? named<PadMode>(args["mode"].text)
                       : name.starts_with("reflection")  ? PadMode::Reflect
                       : name.starts_with("replication") ? PadMode::Replicate
                                                         : PadMode::Constant;
  const Nodes amounts = args.sizes(args.call().names[1]);
  double value = args.real_or("value", 0);
  if (!args.is_floating(args.first()) && args.call().dtype != DType::Bool)
    value = std::trunc(value);
  Node* x = args.tensor();
  for (int64_t i = 0; i < std::ssize(amounts) / 2; ++i) {
    const auto is_zero = [](const Node* size) { return size->constant_size() == 0; };
    if (is_zero(amounts[2 * i]) && is_zero(amounts[2 * i + 1])) continue;
    const auto padding = [&](Node* before, Node* after, PadMode how) {
      return NodeSpec{Op::Pad, {x, before, after}, attrs::Pad{args.rank() - 1 - i, how, value}};
    };
    Node* before = amounts[2 * i];
    Node* after = amounts[2 * i + 1];
    const auto may_crop = [](const Node* size) { return size->constant_size().value_or(-1) < 0; };
    if (mode == PadMode::Circular && (may_crop(before) || may_crop(after))) {
      // It wraps around what is left after cropping.
      const auto with_zero = [&](SizeFunction function, Node* size) {
        return args->arithmetic(function, size, args->size(0));
      };
      x = args->add(padding(with_zero(SizeFunction::Min, before),
                            with_zero(SizeFunction::Min, after), PadMode::Constant));
      before = with_zero(SizeFunction::Max, before);
      after = with_zero(SizeFunction::Max, after);
    }
    NodeSpec spec = padding(before, after, mode);
    if (value != 0)
      spec.attributes.set(attrs::KeptFloat{"its input's range may not hold what it pads with"});
    x = args->add(std::move(spec));
  }
  return x;
}

Node* roll(const Arguments& args) {
  const Ints axes = args.axes("dims", args.rank());
  Arguments::require(!axes.empty(), "it rolls all axes as one");
  Node* x = args.tensor();
  for (const auto [axis, shift] : llvm::zip(axes, args.sizes("shifts")))
    x = args->add({Op::Roll, {x, shift}, attrs::Axis{axis}});
  return x;
}

Node* flip(const Arguments& args) {
  Node* x = args.tensor();
  for (const int64_t axis : args.axes("dims", args.rank()))
    x = args->add({Op::Flip, {x}, attrs::Axis{axis}});
  return x;
}

Node* unfold(const Arguments& args) {
  return args->add(
      {Op::Unfold,
       {args.tensor()},
       attrs::Unfold{args.axis("dimension"), args.integer("size"), args.integer("step")}});
}

/// Repeats an axis as a whole, or else each of its entries.
Node* repeated(const Arguments& args, Node* x, int64_t axis, Node* times, bool as_whole) {
  if (times->constant_size() == 1) return x;
  const int64_t added = as_whole ? axis : axis + 1;
  x = args->unsqueeze(x, added);
  Nodes sizes = args->sizes_of(x);
  sizes[added] = times;
  return args->flatten(args->expand(x, sizes), axis, axis + 1);
}

Node* repeat(const Arguments& args) {
  const Nodes times = args.sizes(args.call().names[1]);
  Node* x = args.tensor();
  while (x->type().rank() < std::ssize(times)) x = args->unsqueeze(x, 0);
  for (int64_t axis = x->type().rank() - std::ssize(times); Node* count : times)
    x = repeated(args, x, axis++, count, true);
  return x;
}

Node* shuffle(const Arguments& args) {
  Arguments::require(args.rank() == 4, "it has a kernel for batches of images alone");
  // PyTorch gives such a tensor back in the shape that it came in.
  Arguments::require(element_count(args.call().example) > 0, "one of its tensors is empty");
  Node* x = args.tensor();
  Node* factor = args.size(args[1]);
  const auto over = [&](int64_t axis, Node* divisor) {
    return args->arithmetic(SizeFunction::FloorDiv, args->size_of(x, axis), divisor);
  };
  if (args.name() == "channel_shuffle") {
    return args->flatten(args->transpose(args->unflatten(x, 1, {factor, over(1, factor)}), 1, 2), 1,
                         2);
  }
  if (args.name() == "pixel_shuffle") {
    Node* cells = args->unflatten(x, 1, {over(1, args->product({factor, factor})), factor, factor});
    return args->flatten(args->flatten(args->permute(cells, {0, 1, 4, 2, 5, 3}), 4, 5), 2, 3);
  }
  Node* cells = args->unflatten(args->unflatten(x, 3, {over(3, factor), factor}), 2,
                                {over(2, factor), factor});
  return args->flatten(args->permute(cells, {0, 1, 3, 5, 2, 4}), 1, 3);
}

}  // namespace

Importers movement_importers() {
  using Args = const Arguments&;
  return {
      {{"_to_copy", "alias", "clone", "contiguous", "cpu", "cuda", "lift_fresh_copy", "to",
        "type_as"},
       copy_of},
      {{"_unsafe_view", "reshape", "reshape_as", "view", "view_as"},
       [](Args args) { return args->reshape(args.tensor(), target_sizes(args)); }},
      {{"broadcast_to", "expand", "expand_as"}, expand},
      {{"cat", "concat", "concatenate", "stack"}, join_parts},
      {{"channel_shuffle", "pixel_shuffle", "pixel_unshuffle"}, shuffle},
      {{"chunk", "split", "split_with_sizes", "unbind", "unsafe_chunk", "unsafe_split"}, split},
      {{"constant_pad_nd", "pad", "reflection_pad1d", "reflection_pad2d", "reflection_pad3d",
        "replication_pad1d", "replication_pad2d", "replication_pad3d"},
       pad},
      {{"detach"}, [](Args args) { return args->add({Op::Detach, {args.tensor()}}); }},
      {{"flatten"},
       [](Args args) {
         return args->flatten(args.tensor(), args.axis("start_dim"), args.axis("end_dim"));
       }},
      {{"flip"}, flip},
      {{"moveaxis", "movedim"}, move_axes},
      {{"mT", "swapaxes", "swapdims", "t", "transpose"}, transpose},
      {{"narrow"},
       [](Args args) { return piece(args, args.size(args["start"]), args.size(args["length"])); }},
      {{"permute"},
       [](Args args) { return args->permute(args.tensor(), args.axes("dims", args.rank())); }},
      {{"repeat", "tile"}, repeat},
      {{"repeat_interleave"},
       [](Args args) {
         return repeated(args, args.tensor(), args.axis(), args.size(args["repeats"]), false);
       }},
      {{"roll"}, roll},
      {{"select"}, [](Args args) { return select(args, args.size(args["index"])); }},
      {{"slice"}, slice},
      {{"squeeze"}, squeeze},
      {{"unflatten"},
       [](Args args) { return args->unflatten(args.tensor(), args.axis(), args.sizes("sizes")); }},
      {{"unfold"}, unfold},
      {{"unsqueeze"},
       [](Args args) { return args->unsqueeze(args.tensor(), args.axis("dim", args.rank() + 1)); }},
  };
}

}  // namespace qatc::frontend
