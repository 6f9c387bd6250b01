// The importer table: from each spelling of an op in ATen to the ops of the IR. Each file here has
// the entries of one family. In-place forms and aliases are resolved before a call gets this far.
#pragma once

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/Sequence.h>
#include <llvm/ADT/StringRef.h>

#include <cmath>

#include "compiler/frontend/arguments.h"

namespace qatc::frontend {

using ir::Node;
using ir::NodeSpec;
using ir::Op;
using Nodes = Builder::Nodes;

struct Importer {
  std::vector<std::string_view> names;  ///< Without `aten::`.
  Node* (*import)(const Arguments&);
};

using Importers = std::vector<Importer>;

Importers arithmetic_importers();
Importers convolution_importers();
Importers function_importers();
Importers indexing_importers();
Importers movement_importers();
Importers normalization_importers();
Importers product_importers();
Importers recurrent_importers();
Importers reduction_importers();
Importers scatter_importers();
Importers spatial_importers();

/// An int64 or int32 argument, as int64.
Node* positions(const Arguments& args, const ir::Expr& argument);

/// `x[indices]`, for the call's argument of that name.
Node* indexed(const Arguments& args, Node* x);

/// Whether `node` is a call of `function` that was left to LibTorch.
inline bool is_call_of(const Node* node, std::string_view function) {
  return node->is(Op::Aten) &&
         ir::Expr::parse(node->get(&attrs::Call::call)).function() == function;
}

/// The type in which the runtime computes an elementwise result.
inline DType computed_in(const Arguments& args) {
  const DType result = args.call().dtype;
  Arguments::require(result != DType::F64 && result != DType::C64,
                     sformat("it has no kernel for {}", name_of(result)));
  return result == DType::F32 ? result : DType::I64;
}

/// An argument in that type. It gets the result's own first, in which -1 may be 255.
inline Node* promoted(const Arguments& args, const ir::Expr& argument) {
  return args->cast(args.value(argument, args.call().dtype), computed_in(args));
}

/// The runtime's `function` of the first two arguments, in the result's type.
inline Node* of_both(const Arguments& args, Binary function) {
  const DType dtype = computed_in(args);
  Arguments::require(dtype == DType::F32 || (function != Binary::Div && function != Binary::Pow),
                     "it has a kernel for float32 alone");
  Node* result = args->binary(function, promoted(args, args.first()), promoted(args, args[1]));
  return args->cast(result, args.call().dtype);
}

inline Node* negated(const Arguments& args, Node* x) {
  return args->binary(Binary::Mul, x, args->scalar(-1, x->type().dtype));
}

/// |x|, for integers too.
inline Node* magnitude(const Arguments& args, Node* x) {
  return args->binary(Binary::Max, x, negated(args, x));
}

/// [n, c, length] as the image [n, c, 1, length], and back.
inline Node* line_as_image(const Arguments& args, Node* line) {
  const bool was_image = line->is(Op::Flatten) && line->input().type().rank() == 4 &&
                         line->input().type().shape[2] == 1 &&
                         line->get(&attrs::Flatten::first) == 2;
  return was_image ? &line->input() : args->unsqueeze(line, 2);
}

inline Node* image_as_line(const Arguments& args, Node* image) {
  return args->restored(
      image, [builder = args.operator->()](Node* x) { return builder->flatten(x, 2, 3); });
}

/// [n * depth, c, height, width] as [n, c, depth, height, width].
inline Node* images_as_volume(const Arguments& args, Node* images, Node* batch) {
  return args->restored(images, [builder = args.operator->(), batch](Node* x) {
    return builder->transpose(builder->unflatten(x, 0, {batch, builder->size(-1)}), 1, 2);
  });
}

}  // namespace qatc::frontend
