#include "compiler/eval/aten_form.h"

#include <llvm/ADT/Sequence.h>

#include "compiler/eval/aten.h"
#include "compiler/ir/lexer.h"
#include "runtime/base/hadamard.h"

namespace qatc::eval {
namespace {

using ir::Op;

/// Spells the operands and attributes of a node as arguments.
class Form {
 public:
  Form(const ir::NodeSpec& node, bool training) : node_(node), training_(training) {}

  std::string of(Op op) const {
    switch (op) {
      case Op::SizeOf:
        return sformat("aten::size.int($0, {})", axis());
      case Op::SizeConstant:
        return std::to_string(as<attrs::Size>().value);
      case Op::SizeArithmetic:
        return size_arithmetic();
      case Op::Conv2d:
        return conv();
      case Op::Linear:
        return sformat("aten::linear($0, $1, {})", operand(2));
      case Op::Conv2dBn:
        return batch_norm(of(Op::Conv2d), 3);
      case Op::LinearBn:
        return batch_norm(of(Op::Linear), 3);
      case Op::MatMul:
        return "aten::matmul($0, $1)";
      case Op::Attention:
        return attention();
      case Op::Recurrent:
        return recurrent();
      case Op::Embedding:
        return sformat("aten::embedding($1, $0, {})", as<attrs::Embedding>().padding_index);
      case Op::BatchNorm:
        return batch_norm("$0", 1);
      case Op::Affine:
        return sformat("aten::add.Tensor(aten::mul.Tensor($0, {}), {})", per_channel(1),
                       per_channel(2));
      case Op::Relu:
        return activated("$0", Activation::Relu);
      case Op::Relu6:
        return activated("$0", Activation::Relu6);
      case Op::Add:
        return sformat("aten::add.Tensor($0, $1, alpha={})",
                       ir::float_text(as<attrs::Add>().alpha));
      case Op::Mul:
        return "aten::mul.Tensor($0, $1)";
      case Op::Binary:
        return binary();
      case Op::Compare:
        return sformat("aten::{}.Tensor($0, $1)", spelled(as<attrs::Compare>().function));
      case Op::Where:
        return "aten::where.self($0, $1, $2)";
      case Op::Cast:
        return sformat("aten::to.dtype($0, {})", scalar_type_number(node_.type.dtype));
      case Op::Reduce:
        return reduce();
      case Op::Cumsum:
        return sformat("aten::cumsum($0, {})", axis());
      case Op::Softmax:
        if (as<attrs::Softmax>().safe) {  // Under CUDA's autocast it has no gradient for bfloat16.
          return sformat("aten::_safe_softmax(aten::to.dtype($0, {}), {})",
                         scalar_type_number(DType::F32), axis());
        }
        return sformat("aten::{}softmax.int($0, {})", as<attrs::Softmax>().log ? "log_" : "",
                       axis());
      case Op::LayerNorm:
        return layer_norm();
      case Op::Hadamard:
        return hadamard();
      case Op::Cat:
        return sformat("aten::cat({}, {})", operands_from(0), axis());
      case Op::MaxPool2d:
        return sformat("aten::max_pool2d($0, {}, {}, {})", window(),
                       pair(as<attrs::MaxPool>().dilation), flag(as<attrs::Pool>().ceil_mode));
      case Op::AvgPool2d:
        return sformat("aten::avg_pool2d($0, {}, {}, {})", window(),
                       flag(as<attrs::Pool>().ceil_mode), flag(as<attrs::AvgPool>().count_padding));
      case Op::AdaptiveAvgPool2d:
        return sformat("aten::adaptive_avg_pool2d($0, {})", pooled_size());
      case Op::AdaptiveMaxPool2d:
        return sformat("item(aten::adaptive_max_pool2d($0, {}), 0)", pooled_size());
      case Op::UpsampleNearest2d:
      case Op::UpsampleBilinear2d:
      case Op::UpsampleFiltered2d:
        return upsample(op);
      case Op::GridSample: {
        const auto [nearest, padding, align_corners] = as<attrs::GridSample>();
        return sformat("aten::grid_sampler($0, $1, {}, {}, {})", nearest ? 1 : 0,
                       static_cast<int>(padding), flag(align_corners));
      }
      case Op::Flatten:
        return sformat("aten::flatten.using_ints($0, {}, {})", as<attrs::Flatten>().first,
                       as<attrs::Flatten>().last);
      case Op::Reshape:
        return sformat("aten::reshape($0, {})", operands_from(1));
      case Op::Expand:
        return sformat("aten::expand($0, {})", operands_from(1));
      case Op::Permute:
        return sformat("aten::permute($0, [{}])", join(as<attrs::Permute>().order, ", "));
      case Op::Slice:
        return sformat("aten::slice.Tensor($0, {}, $1, $2, {})", axis(), as<attrs::Slice>().step);
      case Op::Pad:
        return pad();
      case Op::Roll:
        return sformat("aten::roll($0, [$1], [{}])", axis());
      case Op::Flip:
        return sformat("aten::flip($0, [{}])", axis());
      case Op::Unfold:
        return sformat("aten::unfold($0, {}, {}, {})", axis(), as<attrs::Unfold>().size,
                       as<attrs::Unfold>().step);
      case Op::Index:
        return sformat("aten::index.Tensor($0, [{}{})", repeated("none, ", axis()),
                       operands_from(1).substr(1));
      case Op::Put:
        return put();
      case Op::TopK:  // Not aten::topk, which leaves the order of equal elements open.
        return sformat(
            "aten::narrow(aten::argsort.stable($0, stable=true, dim={0}, descending={1}), {0}, 0, "
            "$1)",
            axis(), flag(as<attrs::TopK>().largest));
      case Op::Arange:
        return "aten::arange.start_step($0, $1, $2, dtype=4, device=device())";
      case Op::Pointwise:
      case Op::Aten:
        return as<attrs::Call>().call;
      case Op::Detach:
        return "aten::detach($0)";
      case Op::Dropout:
      case Op::Observe:
        return "$0";
      default:
        throw std::logic_error(node_.name() + " has no ATen form");
    }
  }

  static std::string activated(const std::string& value, Activation activation) {
    if (activation == Activation::None) return value;
    return sformat("aten::{}({})", activation == Activation::Relu ? "relu" : "relu6", value);
  }

 private:
  template <class Struct>
  Struct as() const {
    return node_.attributes.as<Struct>();
  }
  int64_t axis() const { return as<attrs::Axis>().axis; }
  static std::string pair(Pair values) { return sformat("[{}]", join(values, ", ")); }
  static const char* flag(bool value) { return value ? "true" : "false"; }
  int64_t rank() const { return node_.operands[0]->type().rank(); }
  static std::string extent(int64_t axis) { return sformat("aten::size.int($0, {})", axis); }
  static std::string repeated(std::string_view part, int64_t times) {
    return join(llvm::seq(std::max<int64_t>(times, 0)), "", [&](int64_t) { return part; });
  }

  std::string pooled_size() const {
    const auto [height, width] = as<attrs::AdaptivePool>().size;
    return sformat("[{}, {}]", height ? std::to_string(height) : extent(2),
                   width ? std::to_string(width) : extent(3));
  }

  std::string conv() const {
    const auto conv = as<attrs::Conv>();
    if (!conv.transposed) {
      return sformat("aten::conv2d($0, $1, {}, {}, {}, {}, {})", operand(2), pair(conv.stride),
                     pair(conv.padding), pair(conv.dilation), conv.groups);
    }
    return sformat("aten::conv_transpose2d.input($0, {}, {}, {}, {}, {}, {}, {})",
                   swap_channel_axes(conv.groups).applied_to(ir::Expr::parse("$1")).print(),
                   operand(2), pair(conv.stride), pair(conv.padding),
                   pair(conv.output_padding.value_or(Pair{})), conv.groups, pair(conv.dilation));
  }

  /// LibTorch keeps its memory linear in the length only for operands of four axes.
  std::string attention() const {
    using enum attrs::Attention::Operand;
    const auto rank_of = [&](size_t index) { return node_.operands[index]->type().rank(); };
    const int64_t result_rank = std::max({rank_of(kQuery), rank_of(kKey), rank_of(kValue)});
    const int64_t full_rank = std::max<int64_t>(result_rank, 4);
    const auto in_full = [&](size_t index) {
      const int64_t missing = full_rank - rank_of(index);
      return repeated("aten::unsqueeze(", missing) + operand(index) + repeated(", 0)", missing);
    };
    auto [causal, dropout] = as<attrs::Attention>();
    std::string bias = node_.operands.size() > kBias ? in_full(kBias) : "none";
    if (causal && node_.operands.size() > kBias) {  // LibTorch takes either a bias or the flag.
      const std::string all =
          "aten::ones([aten::size.int($0, -2), aten::size.int($1, -2)], dtype=11, device=device())";
      bias = sformat("aten::masked_fill.Scalar({}, aten::triu({}, 1), -inf)", bias, all);
      causal = false;
    }
    return sformat(
        "{}aten::scaled_dot_product_attention(aten::mul.Tensor({}, $3), {}, {}, {}, {}, {}, "
        "scale=1.0){}",
        repeated("aten::squeeze.dim(", full_rank - result_rank), in_full(kQuery), in_full(kKey),
        in_full(kValue), bias, ir::float_text(training_ ? dropout : 0.0), flag(causal),
        repeated(", 0)", full_rank - result_rank));
  }

  std::string recurrent() const {
    using enum attrs::Recurrent::Operand;
    const auto list = [&](std::vector<size_t> indices) {
      std::erase_if(indices, [&](size_t index) { return operand(index) == "none"; });
      return sformat("[{}]", join(indices, ", ", [&](size_t index) { return operand(index); }));
    };
    const ops::Cell cell = as<attrs::Recurrent>().cell;
    // cuDNN has a backward pass only in training mode, which without dropout changes nothing else.
    return sformat(
        "aten::flatten_dense_tensors(aten::{}.input($0, {}, {}, {}, 1, 0.0, true, false, false))",
        spelled(cell),
        cell == ops::Cell::Lstm ? list({kHiddenState, kCellState}) : operand(kHiddenState),
        list({kInputWeight, kHiddenWeight, kInputBias, kHiddenBias, kProjection}),
        flag(operand(kInputBias) != "none"));
  }

  std::string layer_norm() const {
    const auto [first, eps, rms] = as<attrs::LayerNorm>();
    const std::string shape = join(llvm::seq(first, rank()), ", ", extent);
    if (!rms) {
      return sformat("aten::layer_norm($0, [{}], {}, {}, {})", shape, operand(1), operand(2),
                     ir::float_text(eps));
    }
    const std::string scaled =
        sformat("aten::rms_norm($0, [{}], {}, {})", shape, operand(1), ir::float_text(eps));
    return operand(2) == "none" ? scaled : sformat("aten::add.Tensor({}, $2)", scaled);
  }

  static std::string hadamard() {
    return sformat(
        "aten::flatten.using_ints(aten::matmul(aten::kron({0}, {0}), "
        "aten::unflatten.int(aten::mul.Tensor($0, $1), -1, [{1}, -1])), -2, -1)",
        "aten::rsub.Scalar(aten::eye(4, dtype=6, device=device()), 1, 2)", kHadamardOrder);
  }

  std::string binary() const {
    using enum ops::Binary;
    const auto function = as<attrs::Binary>().function;
    if (function == Prelu)
      return "aten::where.self(aten::gt.Scalar($0, 0), $0, aten::mul.Tensor($0, $1))";
    if (function == Max || function == Min)
      return sformat("aten::{}imum($0, $1)", spelled(function));
    if (function == FloorDiv) return "aten::floor_divide($0, $1)";
    return sformat("aten::{}.Tensor{}($0, $1)", spelled(function),
                   function == Pow ? "_Tensor" : "");
  }

  std::string put() const {
    const auto combine = as<attrs::Put>().combine;
    if (!combine) return "aten::put($0, $1, $2)";
    if (combine == ops::Binary::Add) return "aten::put($0, $1, $2, true)";
    return sformat(
        "aten::view_as(aten::scatter_reduce.two(aten::ravel($0), 0, aten::ravel($1), "
        "aten::ravel($2), \"a{}\"), $0)",
        spelled(*combine));
  }

  std::string reduce() const {
    using enum ops::Reduction;
    const auto [function, first, last] = as<attrs::Reduce>();
    if (finds_position(function))
      return sformat("aten::{}($0, {}, true)", spelled(function), first);
    const std::string name = function == Sum
                                 ? "sum.dim_IntList"
                                 : (function == Mean ? "mean.dim" : "a" + spelled(function));
    return sformat("aten::{}($0, [{}], true)", name, join(llvm::seq_inclusive(first, last), ", "));
  }

  /// PyTorch counts from the last axis, and but for constants wants amounts for every spatial one.
  std::string pad() const {
    const auto [axis, mode, value] = as<attrs::Pad>();
    const bool fills = mode == ops::PadMode::Constant;
    return sformat("aten::pad($0, [{}$1, $2{}], {}, {})", repeated("0, 0, ", rank() - 1 - axis),
                   repeated(", 0, 0", fills ? 0 : axis - 2), ir::quote(spelled(mode)),
                   fills ? ir::float_text(value) : "none");
  }

  std::string window() const {
    const auto pool = as<attrs::Pool>();
    return sformat("{}, {}, {}", pair(pool.kernel), pair(pool.stride), pair(pool.padding));
  }
  std::string operand(size_t index) const {
    return index < node_.operands.size() && node_.operands[index] ? sformat("${}", index) : "none";
  }
  std::string operands_from(size_t first) const {
    const auto indices = llvm::seq(first, node_.operands.size());
    return sformat("[{}]", join(indices, ", ", [&](size_t index) { return operand(index); }));
  }
  std::string per_channel(size_t index) const {
    Ints shape(node_.operands[0]->type().rank() - 1, 1);
    shape[0] = -1;
    return sformat("aten::view({}, [{}])", operand(index), join(shape, ", "));
  }

  std::string batch_norm(const std::string& input, size_t first) const {
    return sformat("aten::batch_norm({}, {}, {}, {}, {}, false, 0.0, {}, true)", input,
                   operand(first), operand(first + 1), operand(first + 2), operand(first + 3),
                   ir::float_text(as<attrs::BatchNorm>().eps));
  }

  std::string upsample(Op op) const {
    const auto resize = as<attrs::Resize>();
    if (resize.by_factor) {
      return sformat(
          "aten::squeeze.dim(aten::upsample_nearest3d.vec(aten::contiguous(aten::unsqueeze($0, "
          "2)), "
          "none, [1.0, {}, {}]), 2)",
          ir::float_text(resize.scale_h), ir::float_text(resize.scale_w));
    }
    std::string name = resize.exact ? "_upsample_nearest_exact2d" : "upsample_nearest2d";
    if (op == Op::UpsampleBilinear2d) name = "upsample_bilinear2d";
    if (op == Op::UpsampleFiltered2d) {
      name = resize.antialias ? sformat("_upsample_bi{}2d_aa", resize.cubic ? "cubic" : "linear")
                              : "upsample_bicubic2d";
    }
    const bool sized = node_.operands.size() > 1;
    return sformat("aten::{}.vec($0, {}, {}{})", name, sized ? operands_from(1) : "none",
                   op == Op::UpsampleNearest2d ? "" : sformat("{}, ", flag(resize.align_corners)),
                   sized ? "none"
                         : sformat("[{}, {}]", ir::float_text(resize.scale_h),
                                   ir::float_text(resize.scale_w)));
  }

  std::string size_arithmetic() const {
    using enum SizeFunction;
    const auto function = as<attrs::SizeArithmetic>().function;
    if (function == Max || function == Min)
      return sformat("prim::{}.int($0, $1)", spelled(function));
    const std::string call =
        sformat("aten::{}.int($0, $1)", function == Mod ? "remainder" : spelled(function));
    return function >= Eq ? sformat("aten::Int.bool({})", call) : call;
  }

  const ir::NodeSpec& node_;
  bool training_;
};

}  // namespace

ir::Expr swap_channel_axes(int64_t groups) {
  return ir::Expr::parse(
      sformat("aten::flatten.using_ints(aten::transpose.int(aten::unflatten.int($0, 0, [{}, -1]), "
              "1, 2), 0, 1)",
              groups));
}

ir::Expr aten_form(const ir::NodeSpec& node) {
  return ir::Expr::parse(Form::activated(Form(node, false).of(node.op), node.activation));
}

ir::Expr attention_with_dropout(const ir::NodeSpec& node) {
  return ir::Expr::parse(Form(node, true).of(Op::Attention));
}

}  // namespace qatc::eval
