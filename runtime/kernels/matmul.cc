#include "runtime/kernels/matmul.h"

#include "runtime/kernels/conv_parts.h"

namespace qatc::runtime {
namespace {

/// `Stored` is the inputs' type, and `Wide` the one that is multiplied.
template <class Stored, class Wide>
class Multiplier {
 public:
  Multiplier(MatMul product, const Kernels& kernels, int64_t threads)
      : product_(std::move(product)),
        kernels_(kernels),
        words_(ceil_div(product_.depth, kPerWord)),
        slots_(round_up(product_.columns, std::max<int64_t>(kernels.lanes, 1))),
        rows_(product_.rows, balance(1, std::ssize(product_.pairs), threads)),
        bias_(slots_ + 4 * kernels.lanes),
        multipliers_(bias_.size(), product_.multiplier) {}

  static constexpr Product kProduct =
      std::is_same_v<Wide, float> ? Product::Floats : Product::Shorts;

  Products products() const {
    return {kProduct,
            std::ssize(product_.pairs) * product_.rows * product_.columns * product_.depth};
  }
  int64_t tasks() const { return std::ssize(product_.pairs) * rows_.parts(); }
  int64_t scratch() const { return (slots_ + kRun) * words_ * 4; }

  void run(const Task& task) const {
    const auto& [rows, depth, columns, pairs, is_float, zero_points, multiplier, epilogue] =
        product_;
    const int64_t matrix = task.index / rows_.parts();
    const Range range = rows_[task.index % rows_.parts()];
    const Stored* left = task.in<Stored>(0) + pairs[matrix][0] * rows * depth;
    const Stored* right = task.in<Stored>(1) + pairs[matrix][1] * depth * columns;
    if (kernels_.lanes > 0) pack_columns(right, as<Wide>(task.scratch));
    for (int64_t row = range.begin; row < range.end; row += kRun) {
      const int64_t count = std::min(kRun, range.end - row);
      std::byte* out = task.output + (matrix * rows + row) * columns * epilogue.element_size();
      if (kernels_.lanes == 0) {
        by_definition(left + row * depth, right, count, out);
        continue;
      }
      std::byte* const packed = task.scratch + slots_ * words_ * 4;
      for (int64_t r = 0; r < count; ++r)
        pack_row(left + (row + r) * depth, as<Wide>(packed + r * words_ * 4));
      const Segment whole{0, 0, static_cast<int32_t>(words_)};
      const Region region{0, 0, 1, count, {&whole, 1}, words_};
      kernels_.gemm({.product = kProduct,
                     .input = packed,
                     .regions = {&region, 1},
                     .column_step = words_ * 4,
                     .words = words_,
                     .weights = task.scratch,
                     .out = {&epilogue, bias_.data(), multipliers_.data(), std::abs(multiplier) < 1,
                             columns, out, columns}});
    }
  }

 private:
  static constexpr int64_t kPerWord = 4 / sizeof(Wide);
  static constexpr int64_t kRun = 72;  // Rows that are packed at a time.

  Wide zero(int operand) const { return static_cast<Wide>(product_.zero_points[operand]); }

  void pack_row(const Stored* __restrict from, Wide* __restrict to) const {
    const Wide offset = zero(0);
    to[words_ * kPerWord - 1] = 0;
    for (int64_t k = 0; k < product_.depth; ++k) to[k] = static_cast<Wide>(from[k] - offset);
  }

  /// As GemmArgs::weights. An odd depth repeats its last row, which meets the rows' zero.
  void pack_columns(const Stored* from, Wide* __restrict to) const {
    const Wide offset = zero(1);
    const int64_t columns = product_.columns;
    for (int64_t first = 0; first < columns; first += kernels_.block) {
      const int64_t width = kernels_.block_width(first, columns);
      const int64_t count = std::min(width, columns - first);
      for (int64_t k = 0; k < product_.depth; k += kPerWord, to += width * kPerWord) {
        const Stored* even = from + k * columns + first;
        const Stored* odd = k + 1 < product_.depth ? even + columns : even;
        for (int64_t c = 0; c < count; ++c) {
          to[c * kPerWord] = static_cast<Wide>(even[c] - offset);
          if constexpr (kPerWord == 2) to[c * 2 + 1] = static_cast<Wide>(odd[c] - offset);
        }
        std::fill(to + count * kPerWord, to + width * kPerWord, Wide{});
      }
    }
  }

  /// Equation (15).
  void by_definition(const Stored* left, const Stored* right, int64_t rows, std::byte* out) const {
    const Epilogue& epilogue = product_.epilogue;
    const int64_t columns = product_.columns;
    for (int64_t i = 0; i < rows * columns; ++i) {
      decltype(Wide{} * Wide{}) sum = 0;
      for (int64_t k = 0; k < product_.depth; ++k) {
        sum += (left[i / columns * product_.depth + k] - zero(0)) *
               (right[k * columns + i % columns] - zero(1));
      }
      const float x = static_cast<float>(sum) * product_.multiplier;
      if (epilogue.kind == Epilogue::Kind::Float) {
        as<float>(out)[i] = epilogue.interval.clamp(x);
      } else {
        as<uint8_t>(out)[i] = epilogue.stage.narrow(x);
      }
    }
  }

  MatMul product_;
  const Kernels& kernels_;
  int64_t words_, slots_;
  Split rows_;
  AlignedVector<int32_t> bias_;
  AlignedVector<float> multipliers_;
};

template <class Kind>
Job job_of(const char* name, const Kind& multiplier) {
  return {name, multiplier.tasks(), multiplier.scratch(),
          [=](const Task& task) { multiplier.run(task); }, multiplier.products()};
}

}  // namespace

Job plan_matmul(MatMul product, const Kernels& kernels, int64_t threads) {
  if (product.depth > (product.is_float ? INT32_MAX / 4 : kMaxMatMulDepth)) {
    fail("it sums {} products, too many for int32; keep it in float", product.depth);
  }
  return product.is_float
             ? job_of("matmul_float",
                      Multiplier<float, float>(std::move(product), kernels, threads))
             : job_of("matmul", Multiplier<uint8_t, int16_t>(std::move(product), kernels, threads));
}

}  // namespace qatc::runtime
