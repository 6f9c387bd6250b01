// The attributes of each op: their names, types and defaults, and the shape rules that need them.
// An op has one or more of these structs; op.cc says which. In a shape, an extent may be kDynamic,
// and a combination that cannot be is an Error.
#pragma once

#include "runtime/base/arithmetic.h"
#include "runtime/ops/attributes.h"
#include "runtime/ops/choices.h"

namespace qatc::attrs {

using enum Presence;

/// Any node may say why it is not quantized.
struct KeptFloat {
  std::string reason;

  static auto fields() { return std::tuple{Field{"float_reason", &KeptFloat::reason}}; }
};

struct Input {
  static constexpr int64_t kNoSampleAxis = -1;

  std::string name;
  std::optional<Ints> example;  ///< The shape that it was imported with, at a batch of 1.
  int64_t example_batch = 1;
  int64_t sample_axis = 0;

  /// Notes a shape that the model has run on, whose samples are along `axis`.
  void set_example(Shape shape, int64_t axis);
  /// The example's shape with so many samples.
  Shape example_with(int64_t samples) const;
  /// The same with the samples that it had.
  Shape example_as_given() const { return example_with(example_batch); }
  static auto fields() {
    return std::tuple{Field{"name", &Input::name, Required}, Field{"example", &Input::example},
                      Field{"example_batch", &Input::example_batch},
                      Field{"sample_axis", &Input::sample_axis}};
  }
};

struct Constant {
  std::optional<std::string> name;  ///< A parameter's or a buffer's.
  bool trainable = false;
  std::optional<Tensor> value;  ///< Missing where the text form left it out.

  static auto fields() {
    return std::tuple{Field{"name", &Constant::name}, Field{"trainable", &Constant::trainable},
                      Field{"value", &Constant::value}};
  }
};

struct Output {
  std::string structure = "$0";  ///< How the model nests the operands: `tuple($0, [$1, $2])`.
  std::string names;             ///< A line for each operand, if the model names any.

  static auto fields() {
    return std::tuple{Field{"structure", &Output::structure}, Field{"names", &Output::names}};
  }
};

/// Every op that works along one axis has this, alone or as part of its own struct.
struct Axis {
  int64_t axis = 0;

  /// The axis, which a tensor of this rank must have.
  int64_t within(int64_t rank) const;
  static auto fields() { return std::tuple{Field{"axis", &Axis::axis, Required}}; }
};

struct Size {
  int64_t value = 0;

  static auto fields() { return std::tuple{Field{"value", &Size::value, Required}}; }
};

struct SizeArithmetic {
  SizeFunction function{};

  static auto fields() {
    return std::tuple{Field{"function", &SizeArithmetic::function, Required}};
  }
};

/// The weight of a transposed convolution is [out, in / groups, height, width] too.
struct Conv {
  Pair stride{1, 1};
  Pair padding{0, 0};
  Pair dilation{1, 1};
  int64_t groups = 1;
  bool transposed = false;
  std::optional<Pair> output_padding;  ///< If transposed.

  Window window(const Shape& weight) const;
  Shape shape(const Shape& input, const Shape& weight) const;
  static auto fields() {
    return std::tuple{Field{"stride", &Conv::stride, Written},
                      Field{"padding", &Conv::padding, Written},
                      Field{"dilation", &Conv::dilation, Written},
                      Field{"groups", &Conv::groups, Written},
                      Field{"transposed", &Conv::transposed},
                      Field{"output_padding", &Conv::output_padding}};
  }
};

/// How a layer's weights are to be quantized. It has `bits` from when it is chosen for int8 until
/// they are.
struct WeightScheme {
  int32_t bits = 8;
  bool per_channel = true;
  bool pair_safe = true;
  bool power_of_two = false;

  int32_t top() const { return (1 << (bits - 1)) - 1; }
  /// With fewer bits every pair is safe anyway.
  bool limits_pairs() const { return pair_safe && 2 * top() > kMaxPairSum; }
  static auto fields() {
    return std::tuple{Field{"weight_bits", &WeightScheme::bits, Written},
                      Field{"per_channel", &WeightScheme::per_channel, Written},
                      Field{"pair_safe", &WeightScheme::pair_safe, Written},
                      Field{"power_of_two", &WeightScheme::power_of_two}};
  }
};

/// The scales that a layer's weights were fitted to.
struct FittedScales {
  std::optional<Tensor> scales;

  static auto fields() { return std::tuple{Field{"scales", &FittedScales::scales}}; }
};

/// How the input of a layer gets a scale for each token. The layer has `bits` from when it is
/// chosen for that until it is lowered; `centre` is then an operand of its `quantize`.
struct TokenScheme {
  int32_t bits = 8;
  std::optional<Tensor> centre;

  int32_t top() const { return (1 << bits) - 1; }
  static auto fields() {
    return std::tuple{Field{"token_bits", &TokenScheme::bits, Written},
                      Field{"token_centre", &TokenScheme::centre}};
  }
};

struct Attention {
  /// The places of the operands.
  enum Operand : uint8_t { kQuery, kKey, kValue, kScale, kBias };

  bool causal = false;  ///< Query `i` sees the keys up to `i`.
  double dropout = 0;   ///< Of the weights, in training.

  /// The axes before the last two broadcast. `bias` may be null.
  static Shape shape(const Shape& query, const Shape& key, const Shape& value, const Shape* bias);
  static auto fields() {
    return std::tuple{Field{"causal", &Attention::causal}, Field{"dropout", &Attention::dropout}};
  }
};

struct Recurrent {
  /// The places of the operands. Only an LSTM has the last two.
  enum Operand : uint8_t {
    kInput,         ///< [steps, batch, inputs]
    kInputWeight,   ///< [gates * units, inputs]
    kHiddenWeight,  ///< [gates * units, outputs]
    kInputBias,
    kHiddenBias,
    kHiddenState,  ///< [1, batch, outputs]
    kCellState,    ///< [1, batch, units]
    kProjection,   ///< [outputs, units]. Without one, `outputs` is `units`.
  };

  struct Extents {
    int64_t steps, batch, inputs, units, outputs;
  };

  ops::Cell cell{};

  /// An operand that is left out is null.
  Extents extents(std::span<const Shape* const> operands) const;
  Shape shape(const Extents& extents) const;
  static auto fields() { return std::tuple{Field{"cell", &Recurrent::cell, Required}}; }
};

struct Embedding {
  int64_t padding_index = -1;

  static auto fields() { return std::tuple{Field{"padding_index", &Embedding::padding_index}}; }
};

struct BatchNorm {
  double eps = 0;
  std::optional<double> momentum;  ///< Without one, the statistics are frozen.

  static auto fields() {
    return std::tuple{Field{"eps", &BatchNorm::eps, Required},
                      Field{"momentum", &BatchNorm::momentum}};
  }
};

/// What an op means, as an Expr of ATen calls over its operands.
struct Call {
  std::string call;

  static auto fields() { return std::tuple{Field{"call", &Call::call, Required}}; }
};

/// In int8 it is `table`. In float it is `function`, if the runtime has one for it.
struct Pointwise {
  std::optional<ops::Unary> function;
  double a = 0;
  double b = 0;
  std::optional<Tensor> table;

  static auto fields() {
    return std::tuple{Field{"function", &Pointwise::function}, Field{"a", &Pointwise::a},
                      Field{"b", &Pointwise::b}, Field{"table", &Pointwise::table}};
  }
};

/// input + alpha * other
struct Add {
  double alpha = 1;

  static auto fields() { return std::tuple{Field{"alpha", &Add::alpha}}; }
};

struct Binary {
  ops::Binary function{};

  static auto fields() { return std::tuple{Field{"function", &Binary::function, Required}}; }
};

struct Compare {
  ops::Comparison function{};

  static auto fields() { return std::tuple{Field{"function", &Compare::function, Required}}; }
};

/// The axes from `first` to `last` become 1.
struct Reduce {
  ops::Reduction function{};
  int64_t first = 0;
  int64_t last = 0;

  Shape shape(const Shape& input) const;
  static auto fields() {
    return std::tuple{Field{"function", &Reduce::function, Required},
                      Field{"first", &Reduce::first, Required},
                      Field{"last", &Reduce::last, Required}};
  }
};

struct Softmax {
  int64_t axis = 0;
  bool log = false;
  bool safe = false;  ///< A row that is masked out whole gives zeros.

  static auto fields() {
    return std::tuple{Field{"axis", &Softmax::axis, Required}, Field{"log", &Softmax::log},
                      Field{"safe", &Softmax::safe}};
  }
};

/// Over the axes from `axis` on.
struct LayerNorm {
  int64_t axis = 0;
  double eps = 0;
  bool rms = false;  ///< The mean stays in.

  static auto fields() {
    return std::tuple{Field{"axis", &LayerNorm::axis, Required},
                      Field{"eps", &LayerNorm::eps, Required}, Field{"rms", &LayerNorm::rms}};
  }
};

struct Pool {
  Pair kernel{1, 1};
  Pair stride{1, 1};
  Pair padding{0, 0};
  bool ceil_mode = false;

  Window window(Pair dilation) const;
  static auto fields() {
    return std::tuple{
        Field{"kernel", &Pool::kernel, Required}, Field{"stride", &Pool::stride, Written},
        Field{"padding", &Pool::padding, Written}, Field{"ceil_mode", &Pool::ceil_mode, Written}};
  }
};

struct MaxPool {
  Pair dilation{1, 1};

  static auto fields() { return std::tuple{Field{"dilation", &MaxPool::dilation, Written}}; }
};

struct AvgPool {
  bool count_padding = false;

  static auto fields() {
    return std::tuple{Field{"count_padding", &AvgPool::count_padding, Written}};
  }
};

struct AdaptivePool {
  Pair size{0, 0};  ///< A 0 keeps the input's extent.

  Shape shape(const Shape& input) const;
  static auto fields() { return std::tuple{Field{"size", &AdaptivePool::size, Required}}; }
};

/// The factors of a resize that has no size operands, and how any resize samples.
struct Resize {
  double scale_h = 0;
  double scale_w = 0;
  bool align_corners = false;
  bool exact = false;  ///< Nearest: to the pixel's centre.
  bool cubic = false;
  bool antialias = false;
  /// Nearest: it steps by the factor even where that happens to keep or to double the extent.
  /// PyTorch does so for lines and volumes, but not for images.
  bool by_factor = false;

  Shape shape(const Shape& input) const;
  static auto fields() {
    return std::tuple{Field{"scale_h", &Resize::scale_h},
                      Field{"scale_w", &Resize::scale_w},
                      Field{"align_corners", &Resize::align_corners},
                      Field{"exact", &Resize::exact},
                      Field{"cubic", &Resize::cubic},
                      Field{"antialias", &Resize::antialias},
                      Field{"by_factor", &Resize::by_factor}};
  }
};

struct GridSample {
  bool nearest = false;  ///< Or else bilinear.
  ops::GridPadding padding = ops::GridPadding::Zeros;
  bool align_corners = false;

  static Shape shape(const Shape& input, const Shape& grid);
  static auto fields() {
    return std::tuple{Field{"nearest", &GridSample::nearest},
                      Field{"padding", &GridSample::padding},
                      Field{"align_corners", &GridSample::align_corners}};
  }
};

struct Dropout {
  double p = 0;
  bool whole_channels = false;

  static auto fields() {
    return std::tuple{Field{"p", &Dropout::p, Required},
                      Field{"whole_channels", &Dropout::whole_channels}};
  }
};

struct Flatten {
  int64_t first = 0;
  int64_t last = 0;

  Shape shape(const Shape& input) const;
  static auto fields() {
    return std::tuple{Field{"first", &Flatten::first, Required},
                      Field{"last", &Flatten::last, Required}};
  }
};

/// Axis `i` of the result is axis `order[i]` of the input.
struct Permute {
  Ints order;

  Shape shape(const Shape& input) const;
  static auto fields() { return std::tuple{Field{"order", &Permute::order, Required}}; }
};

struct Slice {
  int64_t axis = 0;
  int64_t step = 1;

  static auto fields() {
    return std::tuple{Field{"axis", &Slice::axis, Required}, Field{"step", &Slice::step, Written}};
  }
};

struct Pad {
  int64_t axis = 0;
  ops::PadMode mode{};
  double value = 0;

  static auto fields() {
    return std::tuple{Field{"axis", &Pad::axis, Required}, Field{"mode", &Pad::mode, Required},
                      Field{"value", &Pad::value}};
  }
};

/// The axis counts the windows, and a new last one runs along each.
struct Unfold {
  int64_t axis = 0;
  int64_t size = 0;
  int64_t step = 0;

  Shape shape(const Shape& input) const;
  static auto fields() {
    return std::tuple{Field{"axis", &Unfold::axis, Required},
                      Field{"size", &Unfold::size, Required},
                      Field{"step", &Unfold::step, Required}};
  }
};

struct Index {
  bool from_end = true;  ///< Whether a negative index counts from the end, or is an error.

  static auto fields() { return std::tuple{Field{"from_end", &Index::from_end}}; }
};

struct Put {
  /// Add, Max or Min: what joins a value to the element in its place. Without one it replaces that.
  std::optional<ops::Binary> combine;

  static auto fields() { return std::tuple{Field{"combine", &Put::combine}}; }
};

struct TopK {
  int64_t axis = 0;
  bool largest = true;

  static auto fields() {
    return std::tuple{Field{"axis", &TopK::axis, Required}, Field{"largest", &TopK::largest}};
  }
};

/// The observer of a value that is rounded for each token. It sums each channel, and counts tokens.
constexpr std::string_view kMeanObserver = "mean";

/// Of a place where the int8 model rounds, and of its `quantize`: that the zero point was asked to
/// be in the middle.
struct Symmetry {
  bool symmetric = false;

  static auto fields() { return std::tuple{Field{"symmetric", &Symmetry::symmetric}}; }
};

/// Of a place where the int8 model rounds.
struct Marker {
  int32_t bits = 8;
  bool power_of_two = false;
  std::string observer = "min_max";  ///< As a config spells it, or kMeanObserver.
  std::optional<double> percentile;

  static auto fields() {
    return std::tuple{
        Field{"bits", &Marker::bits, Required}, Field{"power_of_two", &Marker::power_of_two},
        Field{"observer", &Marker::observer, Written}, Field{"percentile", &Marker::percentile}};
  }
};

}  // namespace qatc::attrs
