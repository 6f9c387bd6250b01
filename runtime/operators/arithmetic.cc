// Elementwise operators on plain numbers, whose operands broadcast.

#include "runtime/base/geometry.h"
#include "runtime/operators/broadcast.h"
#include "runtime/operators/float_post_ops.h"
#include "runtime/operators/operators.h"

namespace qatc::runtime {
namespace {

/// Reads all operands, and plans `work(task, at, count, operand)` over runs of the result.
/// `operand(zero, i)` gives the run of operand `i`, in elements of the type of `zero`.
template <class Work>
Planner over_runs(Binder& op, size_t operands, const char* kernel, const Work& work) {
  const Layout layout = op.read_alike(operands);
  return [=](std::span<const Planned> in, int64_t threads) -> StagePlan {
    const Broadcast walk(shapes_of(in), layout);
    const auto runs = [=](const Task& task, Range range) {
      walk.for_each_run(range, [&](int64_t at, int64_t count, const Broadcast::Offsets& offsets) {
        work(task, at, count, [&]<class T>(T, size_t i) {
          return Strided<T>{task.in<T>(i) + offsets[i], walk.step(i)};
        });
      });
    };
    return {{walk.shape()},
            ranged_job(kernel, Split::among(threads, walk.size(), 4, kCacheLine), runs)};
  };
}

/// Gives `function(x, y)` for each pair of elements of type T.
template <class T, class Function>
Planner over_pairs(Binder& op, const char* kernel, Function function) {
  using Result = decltype(function(T{}, T{}));
  return over_runs(op, 2, kernel,
                   [=](const Task& task, int64_t at, int64_t count, const auto& operand) {
                     const Strided<T> x = operand(T{}, 0);
                     const Strided<T> y = operand(T{}, 1);
                     for (int64_t i = 0; i < count; ++i)
                       task.out<Result>()[at + i] = function(x[i], y[i]);
                   });
}

template <class T>
Planner compare(Binder& op, ops::Comparison kind) {
  return over_pairs<T>(op, "compare", [=](T x, T y) -> uint8_t {
    return std::array{x == y, x != y, x<y, x <= y, x> y, x >= y}[static_cast<size_t>(kind)];
  });
}

/// Integers wrap, as PyTorch's do.
Planner bind_integers(Binder& op, Binary::Kind kind) {
  using enum Binary::Kind;
  if (kind == Div || kind == Pow || kind == Prelu) fail("it cannot take integers");
  if (kind == FloorDiv || kind == Remainder) {
    const SizeFunction function = kind == FloorDiv ? SizeFunction::FloorDiv : SizeFunction::Mod;
    return over_pairs<int64_t>(op, "integers", [=](int64_t x, int64_t y) {
      if (y == 0) fail("it divides an integer by 0; check the model's input");
      return size_arithmetic(function, x, y);
    });
  }
  return over_pairs<int64_t>(op, "integers", [=](int64_t x, int64_t y) {
    const auto a = static_cast<uint64_t>(x);
    const auto b = static_cast<uint64_t>(y);
    if (kind == Add || kind == Mul) return static_cast<int64_t>(kind == Add ? a + b : a * b);
    return kind == Max ? std::max(x, y) : std::min(x, y);
  });
}

template <class To, class From>
To convert(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    return static_cast<To>(std::abs(value) < 0x1p63 ? static_cast<int64_t>(value) : INT64_MIN);
  }
  return static_cast<To>(value);
}

}  // namespace

Binary binary_of(const Instruction& arithmetic) {
  const Attributes& attributes = arithmetic.attributes;
  const Interval interval = interval_of(arithmetic.activation);
  if (arithmetic.op == Op::Mul) return {.kind = Binary::Kind::Mul, .interval = interval};
  if (arithmetic.op == Op::Binary)
    return {.kind = attributes.get(&attrs::Binary::function), .interval = interval};
  const Tensor alpha = Tensor::of<double>({}, {attributes.get(&attrs::Add::alpha)});
  return {Binary::Kind::Add, alpha.cast(DType::F32).values<float>()[0], interval};
}

Planner bind_float_binary(Binder& op) {
  op.on_quantized(2);
  const Layout layout = op.read_alike(2);
  return [layout, function = binary_of(op.instruction()), post_ops = FloatPostOps(op),
          &kernels = op.kernels()](std::span<const Planned> in, int64_t threads) {
    const Broadcast walk(shapes_of(in), layout);
    const auto head = [=, &kernels](const Task& task, Range range, float* out) {
      combine(kernels, function, walk, task.in<float>(0), task.in<float>(1), range, out);
    };
    return post_ops.plan("binary_float", walk.shape(), threads, head);
  };
}

Planner bind_binary(Binder& op) {
  if (op.result().is_float()) return bind_float_binary(op);
  require_types(op, {DType::I64, DType::I64}, DType::I64);
  return bind_integers(op, op.as<attrs::Binary>().function);
}

Planner bind_compare(Binder& op) {
  const auto kind = op.as<attrs::Compare>().function;
  const DType dtype = op.type(0).is_float() ? DType::F32 : DType::I64;
  require_types(op, {dtype, dtype}, DType::Bool);
  return dtype == DType::F32 ? compare<float>(op, kind) : compare<int64_t>(op, kind);
}

Planner bind_where(Binder& op) {
  const DType dtype = op.result().dtype;
  require_types(op, {DType::Bool, dtype, dtype}, dtype);
  return with_element_type(dtype, [&]<class T>(T) {
    return over_runs(op, 3, "where",
                     [](const Task& task, int64_t at, int64_t count, const auto& operand) {
                       const Strided<uint8_t> condition = operand(uint8_t{}, 0);
                       const Strided<T> x = operand(T{}, 1);
                       const Strided<T> y = operand(T{}, 2);
                       for (int64_t i = 0; i < count; ++i)
                         task.out<T>()[at + i] = condition[i] ? x[i] : y[i];
                     });
  });
}

Planner bind_cast(Binder& op) {
  op.read_as_is(0);
  const DType from = op.type(0).dtype;
  const DType to = op.result().dtype;
  require_types(op, {from}, to);
  if (from == DType::C64 || to == DType::C64) fail("it cannot convert complex numbers");
  return over_elements("cast", [=](const Task& task, int64_t first, int64_t count) {
    with_element_type(from, [&]<class From>(From) {
      with_element_type(to, [&]<class To>(To) {
        const From* in = task.in<From>() + first;
        std::transform(in, in + count, task.out<To>() + first,
                       [&](From x) { return to == DType::Bool ? To(x != 0) : convert<To>(x); });
      });
    });
  });
}

}  // namespace qatc::runtime
