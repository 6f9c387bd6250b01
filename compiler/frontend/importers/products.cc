// Linear layers, matrix products, and attention, which is made of both.

#include "runtime/base/arithmetic.h"

#include "compiler/frontend/importers/importers.h"

namespace qatc::frontend {
namespace {

/// `depth` is the length of each sum in the example. A constant matrix on the right is a weight.
Node* multiply(const Arguments& args, Node* a, Node* b, int64_t depth) {
  if (!args->depends_on_input(b) && b->type().rank() == 2 &&
      !llvm::is_contained(b->type().shape, kDynamic)) {
    return args->add({Op::Linear, {a, args->transpose(b, 0, 1)}});
  }
  NodeSpec spec{Op::MatMul, {a, b}};
  if (depth > kMaxMatMulDepth)
    spec.attributes.set(&attrs::KeptFloat::reason, "its sums are too long for int32");
  return args->add(std::move(spec));
}

Node* product_of(const Arguments& args, const ir::Expr& left, const ir::Expr& right) {
  Node* a = args.data(left);
  Node* b = args.data(right);
  const bool is_row = a->type().rank() == 1;
  const bool is_column = b->type().rank() == 1;
  Node* result = multiply(args, is_row ? args->unsqueeze(a, 0) : a,
                          is_column ? args->unsqueeze(b, 1) : b, args.example(left).back());
  Ints added;
  if (is_row) added.push_back(result->type().rank() - 2);
  if (is_column) added.push_back(result->type().rank() - 1);
  return args->squeeze(result, added);
}

/// The bias joins a linear layer if it is one value for each of its rows.
Node* with_bias(const Arguments& args, Node* product, Node* bias) {
  const bool joins = product->is(Op::Linear) && !args->depends_on_input(bias) &&
                     bias->type().shape == Shape{product->type().shape.back()};
  if (!joins) return args->binary(Binary::Add, product, bias);
  return args->add({Op::Linear, {&product->input(), product->operand(1), bias}});
}

Node* linear(const Arguments& args) {
  Node* weight = args.data(args["weight"]);
  Arguments::require(weight->type().rank() == 2, "its weight is no matrix");
  Node* product = args->depends_on_input(weight)
                      ? multiply(args, args.data(), args->transpose(weight, 0, 1),
                                 args.example(args.first()).back())
                      : args->add({Op::Linear, {args.data(), weight}});
  return args.has("bias") ? with_bias(args, product, args.data(args["bias"])) : product;
}

/// addmm and baddbmm.
Node* add_product(const Arguments& args) {
  Node* product = args->line(product_of(args, args[1], args[2]), args.real("alpha"));
  return args.real("beta") == 0
             ? product
             : with_bias(args, product, args->line(args.data(), args.real("beta")));
}

/// The letters of each side of an equation, and of its result. `...` becomes digits.
std::array<std::string, 3> read_equation(const Arguments& args) {
  std::string text = args["equation"].text;
  std::erase(text, ' ');
  const auto [inputs, output] = llvm::StringRef(text).split("->");
  const auto& tensors = args["tensors"].items;
  Arguments::require(tensors.size() == 2 && inputs.size() < text.size(),
                     "it has a kernel for two operands and `->` alone");
  std::array letters = {inputs.split(',').first.str(), inputs.split(',').second.str(),
                        output.str()};
  for (size_t i = 0; i < 3; ++i) {
    const size_t rank = i < 2 ? args.example(tensors[i]).size() : args.call().example.size();
    if (const size_t dots = letters[i].find("..."); dots != std::string::npos) {
      const size_t count = rank + 3 - letters[i].size();
      Arguments::require(count <= 10, "it has too many axes");
      letters[i].replace(dots, 3, std::string("9876543210").substr(10 - count));
    }
  }
  return letters;
}

/// Each letter is an axis of the batch, of one side's rows or columns, or of the sum.
Node* einsum(const Arguments& args) {
  const auto letters = read_equation(args);
  const auto& tensors = args["tensors"].items;
  const auto in_sides = [&](bool left, bool right, bool result) {
    std::string found = letters[left ? 0 : 1];
    std::erase_if(found, [&](char c) {
      const auto has = [&](size_t i) { return std::ranges::count(letters[i], c); };
      return has(0) != left || has(1) != right || has(2) != result;
    });
    return found;
  };
  const std::string batch = in_sides(true, true, true);
  const std::string rows = in_sides(true, false, true);
  const std::string columns = in_sides(false, true, true);
  const std::string summed = in_sides(true, true, false);
  const auto arranged = [&](Node* x, const std::string& from, const std::string& to) {
    Arguments::require(from.size() == to.size(), "it is no matrix product");
    Ints order;
    for (const char c : to) order.push_back(static_cast<int64_t>(from.find(c)));
    return args->permute(x, order);
  };
  const auto sizes = [&](size_t side, const std::string& some) {
    Nodes found;
    for (const char c : some)
      found.push_back(
          args->size_of(args.data(tensors[side]), static_cast<int64_t>(letters[side].find(c))));
    return found;
  };
  // Without reshapes, the passes can see the products of an attention that is spelled so.
  const bool is_plain = rows.size() == 1 && columns.size() == 1 && summed.size() == 1;
  const auto matrices = [&](size_t side, const std::string& down, const std::string& across) {
    Node* x = arranged(args.data(tensors[side]), letters[side], batch + down + across);
    if (is_plain) return x;
    Nodes all = sizes(side, batch);
    all.insert(all.end(), {args->product(sizes(side, down)), args->product(sizes(side, across))});
    return args->reshape(x, all);
  };
  int64_t depth = 1;
  for (const char c : summed) {
    const int64_t extent = args.example(tensors[0])[letters[0].find(c)];
    Arguments::require(extent == args.example(tensors[1])[letters[1].find(c)],
                       "it broadcasts along a sum");
    depth *= extent;
  }
  Arguments::require(!summed.empty(), "it is no matrix product");
  Node* x = multiply(args, matrices(0, rows, summed), matrices(1, summed, columns), depth);
  const int64_t axis = std::ssize(batch);
  if (!is_plain)
    x = args->unflatten(args->unflatten(x, axis + 1, sizes(1, columns)), axis, sizes(0, rows));
  return arranged(x, batch + rows + columns, letters[2]);
}

/// What is added to the scores: 0 where `flags` is `attends`, and minus infinity elsewhere.
Node* as_offsets(const Arguments& args, Node* flags, bool attends) {
  Node* zero = args->scalar(0);
  Node* never = args->scalar(-std::numeric_limits<double>::infinity());
  return attends ? args->where(flags, zero, never) : args->where(flags, never, zero);
}

/// The share of each value in each query's result. `scale` and `offsets` may be null.
Node* attention_weights(const Arguments& args, Node* query, Node* key, Node* scale, Node* offsets,
                        const Attributes& of_product = {}) {
  const int64_t last = key->type().rank() - 1;
  if (!scale)
    scale = args->pointwise(args->boxed(args->size_of(key, last), DType::F32), "aten::rsqrt($0)",
                            Unary::Rsqrt);
  Node* scores = args->add({Op::MatMul, {query, args->transpose(key, last - 1, last)}, of_product});
  scores = args->binary(Binary::Mul, scores, scale);
  if (offsets) scores = args->binary(Binary::Add, scores, offsets);
  return args->add({Op::Softmax,
                    {scores},
                    attrs::Softmax{.axis = scores->type().rank() - 1, .safe = offsets != nullptr}});
}

/// Repeats each head of the keys or the values for its group of the heads of `query`.
Node* for_each_query_head(const Arguments& args, Node* x, Node* query) {
  const int64_t axis = x->type().rank() - 3;
  Nodes sizes = args->sizes_of(x);
  Node* heads = args->size_of(query, query->type().rank() - 3);
  sizes.insert(sizes.begin() + axis + 1,
               args->arithmetic(SizeFunction::FloorDiv, heads, sizes[axis]));
  return args->flatten(args->expand(args->unsqueeze(x, axis + 1), sizes), axis, axis + 1);
}

Node* scaled_dot_product_attention(const Arguments& args) {
  const bool is_grouped = args.flag("enable_gqa");
  const auto by_head = [&](Node* x) {
    return is_grouped ? for_each_query_head(args, x, args.data()) : x;
  };
  Node* query = args.data();
  Node* key = by_head(args.data(args["key"]));
  Node* offsets = args.has("attn_mask") ? args.tensor(args["attn_mask"]) : nullptr;
  if (args.flag("is_causal")) {
    const auto length = [&](Node* x) { return args->size_of(x, x->type().rank() - 2); };
    offsets = args->compare(Comparison::Le, args->count_to(length(key)),
                            args->count_to(length(query), 1));
  }
  if (offsets && !offsets->type().is_float()) offsets = as_offsets(args, offsets, true);
  Node* scale = args.has("scale") ? args->scalar(args.real("scale")) : nullptr;
  if (is_grouped) {
    // The state of a model that 0.3.0 prepared has no ranges for these two products.
    const Attributes in_float =
        attrs::KeptFloat{"grouped queries are int8 with per-token scales alone"};
    return args->add({Op::MatMul,
                      {attention_weights(args, query, key, scale, offsets, in_float),
                       by_head(args.data(args["value"]))},
                      in_float});
  }
  const Shape values = args.example(args["value"]);
  return multiply(args, attention_weights(args, query, key, scale, offsets),
                  args.data(args["value"]), values[values.size() - 2]);
}

/// What the call's mask adds to the scores of each head, or null.
Node* mask_offsets(const Arguments& args) {
  constexpr int64_t kOfPadding = 1;
  if (!args.has("mask")) return nullptr;
  Node* offsets = as_offsets(args, args.value(args["mask"], DType::Bool), false);
  const bool is_padding = offsets->type().rank() == 2 && args.integer("mask_type") == kOfPadding;
  return is_padding ? args->unsqueeze(args->unsqueeze(offsets, 1), 1) : offsets;
}

/// nn.MultiheadAttention on [batch, tokens, width]: its result, and its weights.
std::pair<Node*, Node*> multi_head(const Arguments& args, std::array<Node*, 3> inputs,
                                   int64_t heads, Node* offsets) {
  Arguments::require(args.rank() == 3, "it has a kernel for batches alone");
  const int64_t width = args.integer("embed_dim");
  for (int64_t i = 0; Node*& x : inputs) {
    const auto third = [&](std::string_view name) {
      return args->slice(args.parameter(name), 0, args->size(i * width),
                         args->size((i + 1) * width));
    };
    x = args->add({Op::Linear, {x, third("qkv_weight"), third("qkv_bias")}});
    x = args->transpose(args->unflatten(x, 2, {args->size(heads), args->size(width / heads)}), 1,
                        2);
    ++i;
  }
  Node* weights = attention_weights(args, inputs[0], inputs[1], nullptr, offsets);
  Node* mixed =
      args->flatten(args->transpose(args->add({Op::MatMul, {weights, inputs[2]}}), 1, 2), 2, 3);
  return {
      args->add({Op::Linear, {mixed, args.parameter("proj_weight"), args.parameter("proj_bias")}}),
      weights};
}

Node* multi_head_attention(const Arguments& args) {
  const auto [result, weights] =
      multi_head(args, {args.data(), args.data(args["key"]), args.data(args["value"])},
                 args.integer("num_head"), mask_offsets(args));
  if (args.item() == 0) return result;
  return args.flag("average_attn_weights")
             ? args->squeeze(args->reduce(Reduction::Mean, weights, {1}), {1})
             : weights;
}

Node* encoded(const Arguments& args, Node* tokens, Node* offsets) {
  const auto of = [&](std::string_view name, int part) {
    return args.parameter(sformat("{}_{}", name, part));
  };
  const auto residual = [&](Node* x, int part, const Builder::Transform& block) {
    const auto normalized = [&](Node* y) {
      return args->add({Op::LayerNorm,
                        {y, of("norm_weight", part), of("norm_bias", part)},
                        attrs::LayerNorm{2, args.real("eps")}});
    };
    if (args.flag("norm_first")) return args->add({Op::Add, {x, block(normalized(x))}});
    return normalized(args->add({Op::Add, {x, block(x)}}));
  };
  Node* attended = residual(tokens, 1, [&](Node* x) {
    return multi_head(args, {x, x, x}, args.integer("num_heads"), offsets).first;
  });
  return residual(attended, 2, [&](Node* x) {
    x = args->add({Op::Linear, {x, of("ffn_weight", 1), of("ffn_bias", 1)}});
    x = args.flag("use_gelu") ? args->pointwise(x, "aten::gelu($0)", Unary::GeluPolynomial)
                              : args->add({Op::Relu, {x}});
    return args->add({Op::Linear, {x, of("ffn_weight", 2), of("ffn_bias", 2)}});
  });
}

/// A nested tensor is the call that makes it of padded tokens and the mask of the real ones. Its
/// users work on those two, which leaves the call itself unused.
bool is_nested(const Node* node) { return is_call_of(node, "aten::_nested_tensor_from_mask"); }

Node* encoder_layer(const Arguments& args) {
  if (!is_nested(args.data())) return encoded(args, args.data(), mask_offsets(args));
  NodeSpec nested = args.data()->spec();
  Node* offsets =
      args->unsqueeze(args->unsqueeze(as_offsets(args, nested.operands[1], true), 1), 1);
  nested.operands[0] = encoded(args, nested.operands[0], offsets);
  return args->add(std::move(nested));
}

Node* to_padded_tensor(const Arguments& args) {
  const Node* nested = args.data();
  Arguments::require(is_nested(nested) && args.has("output_size"),
                     "its longest sequence decides its shape");
  Node* padded = args->where(args->unsqueeze(nested->operand(1), 2), &nested->input(),
                             args->scalar(args.real("padding")));
  return args->reshape(padded, args.sizes("output_size"));
}

}  // namespace

Importers product_importers() {
  return {
      {{"_native_multi_head_attention"}, multi_head_attention},
      {{"_transformer_encoder_layer_fwd"}, encoder_layer},
      {{"addmm", "baddbmm"}, add_product},
      {{"bmm", "dot", "matmul", "mm", "mv"},
       [](const Arguments& args) { return product_of(args, args.first(), args[1]); }},
      {{"einsum"}, einsum},
      {{"linear"}, linear},
      {{"scaled_dot_product_attention"}, scaled_dot_product_attention},
      {{"to_padded_tensor"}, to_padded_tensor},
  };
}

}  // namespace qatc::frontend
