// The operators that take positions from a tensor, or give them.

#include <cstring>
#include <numeric>

#include "runtime/operators/broadcast.h"
#include "runtime/operators/operators.h"

namespace qatc::runtime {
namespace {

/// `least` is 0, or -extent if a position may count from the end.
int64_t checked(int64_t position, int64_t least, int64_t extent) {
  if (position < least || position >= extent) {
    fail("the index {} is outside its {} entries; check the model's input", position, extent);
  }
  return position < 0 ? position + extent : position;
}

void read_positions(Binder& op, size_t operand) {
  if (op.read_plain(operand).dtype != DType::I64) fail("its indices are not int64");
}

/// Integers wrap, and NaN stays.
template <class T>
T combined(ops::Binary function, T old, T value) {
  if (function != ops::Binary::Add)
    return std::isnan(value) || (function == ops::Binary::Max ? value > old : value < old) ? value
                                                                                           : old;
  if constexpr (std::is_integral_v<T>)
    return static_cast<T>(static_cast<uint64_t>(old) + static_cast<uint64_t>(value));
  return old + value;
}

template <class T>
Job plan_top_k(const Around& around, int64_t count, bool largest, int64_t threads) {
  const auto columns = [=](const Task& task, Range range) {
    const std::span order(as<int64_t>(task.scratch), around.extent);
    for (int64_t column = range.begin; column < range.end; ++column) {
      const int64_t outer = column / around.inner;
      const int64_t inner = column % around.inner;
      const Strided<T> in{task.in<T>() + outer * around.extent * around.inner + inner,
                          around.inner};
      const auto is_above = [&](int64_t a, int64_t b) {
        return in[a] > in[b] || (std::isnan(in[a]) && !std::isnan(in[b]));
      };
      std::iota(order.begin(), order.end(), 0);
      std::ranges::partial_sort(order, order.begin() + count, [&](int64_t a, int64_t b) {
        const bool above = is_above(a, b);
        return above || is_above(b, a) ? above == largest : a < b;
      });
      for (int64_t k = 0; k < count; ++k)
        task.out<int64_t>()[(outer * count + k) * around.inner + inner] = order[k];
    }
  };
  return ranged_job("top_k", Split::among(threads, around.outer * around.inner, 16 * around.extent),
                    columns, int64_t{sizeof(int64_t)} * around.extent);
}

}  // namespace

Planner bind_embedding(Binder& op) {
  read_positions(op, 0);
  const Tensor table = op.constant(1, op.is_quantized() ? DType::I8 : DType::F32);
  if (table.shape().size() != 2 || !op.result().is_float())
    fail("it needs a matrix, and gives float");
  const auto q = op.is_quantized() ? std::optional(op.type(1).quant()) : std::nullopt;
  return [=, &kernels = op.kernels()](std::span<const Planned> in, int64_t) -> StagePlan {
    const int64_t width = table.shape()[1];
    const int64_t row_bytes = width * size_of(table.dtype());
    const auto run = [=, &kernels, count = element_count(in[0].shape)](const Task& task) {
      const auto row_of = [&](int64_t i) {
        return checked(task.in<int64_t>()[i], 0, table.shape()[0]);
      };
      for (int64_t i = 0; i < count; ++i) {
        const int64_t row = row_of(i);
        // The CPU cannot foresee the rows, and a large table is not in its caches.
        constexpr int64_t kRowsAhead = 4;
        const std::byte* later =
            table.data() + row_of(std::min(i + kRowsAhead, count - 1)) * row_bytes;
        for (int64_t at = 0; at < row_bytes; at += kCacheLine) __builtin_prefetch(later + at);
        float* out = task.out<float>() + i * width;
        if (!q) {
          std::copy_n(as<float>(table.data()) + row * width, width, out);
          continue;
        }
        kernels.dequantize_weights(as<int8_t>(table.data()) + row * width, width, q->scale(row),
                                   out);
      }
    };
    Shape shape = in[0].shape;
    shape.push_back(width);
    return {{shape}, {"embedding", 1, 0, run}};
  };
}

Planner bind_index(Binder& op) {
  const int64_t axis = op.as<attrs::Axis>().within(op.read_plain(0).rank());
  require_same_elements(op);
  for (size_t i = 1; i < std::max<size_t>(op.operand_count(), 2); ++i) read_positions(op, i);
  op.mix_samples();
  return [axis, element = size_of(op.result().dtype), from_end = op.as<attrs::Index>().from_end](
             std::span<const Planned> in, int64_t) -> StagePlan {
    const Shape& input = in[0].shape;
    const std::vector<Shape> indices = shapes_of(in.subspan(1));
    const Shape shape = indexed_shape(input, axis, indices);
    const Broadcast walk(indices, Layout::Plain);
    const int64_t count = std::ssize(indices);
    const Around around = Around::axes(input, Layout::Plain, axis, axis + count - 1);
    const int64_t bytes = around.inner * element;
    const auto run = [=](const Task& task) {
      walk.for_each_run(
          {0, walk.size()}, [&](int64_t at, int64_t length, const Broadcast::Offsets& offsets) {
            for (int64_t i = 0; i < length; ++i) {
              int64_t row = 0;
              for (int64_t k = 0; k < count; ++k) {
                const int64_t extent = input[axis + k];
                row = row * extent + checked(task.in<int64_t>(k + 1)[offsets[k] + i * walk.step(k)],
                                             from_end ? -extent : 0, extent);
              }
              for (int64_t outer = 0; outer < around.outer; ++outer) {
                std::memcpy(task.output + (outer * walk.size() + at + i) * bytes,
                            task.inputs[0] + (outer * around.extent + row) * bytes, bytes);
              }
            }
          });
    };
    return {{shape}, {"index", 1, 0, run}};
  };
}

Planner bind_put(Binder& op) {
  const DType dtype = op.read_plain(0).dtype;
  read_positions(op, 1);
  op.read_plain(2);
  require_types(op, {dtype, DType::I64, dtype}, dtype);
  using enum ops::Binary;
  const auto combine = op.as<attrs::Put>().combine;
  if (combine && combine != Add && combine != Max && combine != Min)
    fail("it cannot combine by {}", spelled(*combine));
  op.mix_samples();
  return [=](std::span<const Planned> in, int64_t) -> StagePlan {
    const int64_t total = element_count(in[0].shape);
    const int64_t count = element_count(in[1].shape);
    if (count != element_count(in[2].shape)) {
      fail("it cannot write {} into {}", to_string(in[2].shape), to_string(in[1].shape));
    }
    const auto run = [=](const Task& task) {
      with_element_type(dtype, [&]<class T>(T) {
        std::copy_n(task.in<T>(0), total, task.out<T>());
        for (int64_t i = 0; i < count; ++i) {
          T& place = task.out<T>()[checked(task.in<int64_t>(1)[i], -total, total)];
          place = combine ? combined(*combine, place, task.in<T>(2)[i]) : task.in<T>(2)[i];
        }
      });
    };
    return {in[0], {"put", 1, 0, run}};
  };
}

Planner bind_top_k(Binder& op) {
  const DType dtype = op.read_plain(0).is_float() ? DType::F32 : DType::I64;
  require_types(op, {dtype}, DType::I64);
  read_size(op, 1);
  const int64_t axis = op.as<attrs::Axis>().within(op.type(0).rank());
  if (axis == 0) op.mix_samples();
  return [=, largest = op.as<attrs::TopK>().largest](std::span<const Planned> in,
                                                     int64_t threads) -> StagePlan {
    const Around around = Around::axes(in[0].shape, Layout::Plain, axis, axis);
    const Shape shape = ranked_shape(in[0].shape, axis, in[1].size);
    const auto plan = dtype == DType::F32 ? plan_top_k<float> : plan_top_k<int64_t>;
    return {{shape}, plan(around, shape[axis], largest, threads)};
  };
}

Planner bind_arange(Binder& op) {
  for (const size_t operand : {0, 1, 2}) read_size(op, operand);
  require_types(op, {}, DType::I64);
  op.mix_samples();
  return [](std::span<const Planned> in, int64_t) -> StagePlan {
    const int64_t count = range_length(in[0].size, in[1].size, in[2].size);
    const auto run = [count, start = in[0].size, step = in[2].size](const Task& task) {
      for (int64_t i = 0; i < count; ++i) task.out<int64_t>()[i] = start + i * step;
    };
    return {{{count}}, {"arange", 1, 0, run}};
  };
}

}  // namespace qatc::runtime
