// What an op's attributes choose among. `names_of` gives the spelling in files and in the text
// form.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace qatc::ops {

template <size_t Count>
using Names = std::array<std::string_view, Count>;

/// A function of `x`, with up to two parameters `a` and `b`.
enum class Unary : uint8_t {
  Abs,
  Ceil,
  Clamp,  ///< To [a, b].
  Cos,
  Divide,  ///< x / a
  Elu,     ///< b * x above 0, and a * (exp(x) - 1) below.
  Erf,
  Exp,
  Floor,
  Gelu,  ///< Files before version 4 have this and the next, and keep their bits.
  GeluTanh,
  GeluPolynomial,  ///< This and the next are the same functions, in a third of the time.
  GeluTanhPolynomial,
  HardSigmoid,
  HardSwish,
  LeakyRelu,  ///< With the slope a.
  Line,       ///< a * x + b
  Log,
  Log10,
  Log1p,
  Log2,
  Mish,
  Power,  ///< x to the a.
  Reciprocal,
  Round,
  Rsqrt,
  Sigmoid,
  Sign,
  Silu,            ///< Files before version 4 have this, and keep their bits.
  SiluPolynomial,  ///< The same function, in half the time.
  Sin,
  Softplus,  ///< With the beta a and the threshold b.
  Sqrt,
  Square,
  Tanh,
  Trunc,
};

constexpr Names<36> names_of(Unary /*kind*/) {
  // clang-format off
  return {"abs", "ceil", "clamp", "cos", "divide", "elu", "erf", "exp", "floor", "gelu",
          "gelu_tanh", "gelu_polynomial", "gelu_tanh_polynomial", "hardsigmoid", "hardswish",
          "leaky_relu", "line", "log", "log10", "log1p", "log2", "mish", "power", "reciprocal",
          "round", "rsqrt", "sigmoid", "sign", "silu", "silu_polynomial", "sin", "softplus", "sqrt",
          "square", "tanh", "trunc"};
  // clang-format on
}

/// All but Div, Pow and Prelu take int64 too. FloorDiv and Remainder are Python's `//` and `%`. For
/// Prelu, the second operand is the slope below 0.
enum class Binary : uint8_t { Add, Div, FloorDiv, Max, Min, Mul, Pow, Prelu, Remainder };

constexpr Names<9> names_of(Binary /*kind*/) {
  return {"add", "div", "floor_divide", "max", "min", "mul", "pow", "prelu", "remainder"};
}

enum class Comparison : uint8_t { Eq, Ne, Lt, Le, Gt, Ge };

constexpr Names<6> names_of(Comparison /*kind*/) { return {"eq", "ne", "lt", "le", "gt", "ge"}; }

enum class Reduction : uint8_t { Sum, Mean, Max, Min, ArgMax, ArgMin };

constexpr Names<6> names_of(Reduction /*kind*/) {
  return {"sum", "mean", "max", "min", "argmax", "argmin"};
}

constexpr bool finds_position(Reduction kind) {
  return kind == Reduction::ArgMax || kind == Reduction::ArgMin;
}

/// The cell of a recurrent layer. ATen's op for the layer has the same name.
enum class Cell : uint8_t { Lstm, Gru, RnnTanh, RnnRelu };

constexpr Names<4> names_of(Cell /*kind*/) { return {"lstm", "gru", "rnn_tanh", "rnn_relu"}; }

/// Their weights are stacked in PyTorch's order: input, forget, cell and output for an LSTM, and
/// reset, update and new for a GRU.
constexpr int64_t gates_of(Cell kind) {
  return kind == Cell::Lstm ? 4 : (kind == Cell::Gru ? 3 : 1);
}

/// What stands outside an axis.
enum class PadMode : uint8_t { Constant, Reflect, Replicate, Circular };

constexpr Names<4> names_of(PadMode /*mode*/) {
  return {"constant", "reflect", "replicate", "circular"};
}

/// What a grid samples outside the image. The order is that of ATen's numbers.
enum class GridPadding : uint8_t { Zeros, Border, Reflection };

constexpr Names<3> names_of(GridPadding /*mode*/) { return {"zeros", "border", "reflection"}; }

}  // namespace qatc::ops
