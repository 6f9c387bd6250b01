// The float operators that work along axes: reductions and softmax.

#include "runtime/operators/operators.h"

namespace qatc::runtime {
namespace {

/// Reads the input in its own layout, if the axes from `first` to `last` are neighbours there.
Layout read_around(Binder& op, int64_t first, int64_t last) {
  const bool holds_channels = first <= 1 && last >= 1;
  const bool is_apart = holds_channels && first != last && last != op.type(0).rank() - 1;
  if (first == 0) op.mix_samples();
  if (!is_apart) return op.read_as_is(0);
  op.read_plain(0);
  return Layout::Plain;
}

/// Plans `fold(in, extent, stride, count, out)`, which reduces `count` neighbouring columns.
template <class Result, class Fold>
Job plan_columns(const char* kernel, const Around& around, int64_t threads, int64_t most,
                 const Fold& fold) {
  const auto [outer, extent, inner] = around;
  const auto work = [=](const Task& task, Range range) {
    for (int64_t at = range.begin, count = 0; at < range.end; at += count) {
      count = std::min({most, around.inner - at % around.inner, range.end - at});
      fold(task.in<float>() + at / around.inner * around.extent * around.inner + at % around.inner,
           around.extent, around.inner, count, task.out<Result>() + at);
    }
  };
  return ranged_job(kernel, Split::among(threads, outer * inner, 4 * extent, inner > 1 ? 16 : 1),
                    work);
}

constexpr int kRowsInFold = 8;

/// Folds dense rows, as an RMS norm does. Each step waits for the one before it in its row, so
/// several rows take turns.
template <class Combine>
Job plan_fold_of_rows(const Around& around, int64_t threads, double divisor, Combine step) {
  const auto fold = [=, extent = around.extent](const Task& task, Range range) {
    for (int64_t first = range.begin; first < range.end; first += kRowsInFold) {
      const float* rows[kRowsInFold];
      double totals[kRowsInFold];
      _Pragma("GCC unroll 8") for (int r = 0; r < kRowsInFold; ++r) {
        rows[r] = task.in<float>() + std::min(first + r, range.end - 1) * extent;
        totals[r] = rows[r][0];
      }
      for (int64_t k = 1; k < extent; ++k) {
        _Pragma("GCC unroll 8") for (int r = 0; r < kRowsInFold; ++r) totals[r] =
            step(totals[r], double{rows[r][k]});
      }
      _Pragma("GCC unroll 8") for (int r = 0; r < kRowsInFold; ++r) {
        if (first + r < range.end)
          task.out<float>()[first + r] = static_cast<float>(totals[r] / divisor);
      }
    }
  };
  return ranged_job("reduce", Split::among(threads, around.outer, 4 * around.extent, kRowsInFold),
                    fold);
}

/// Folds in double, so that a long sum is as good as PyTorch's pairwise one.
template <class Combine>
Job plan_fold(const Around& around, int64_t threads, double divisor, Combine step) {
  if (around.inner == 1 && around.outer >= kRowsInFold)
    return plan_fold_of_rows(around, threads, divisor, step);
  constexpr int64_t kColumns = 256;
  const auto fold = [=](const float* in, int64_t extent, int64_t stride, int64_t count,
                        float* out) {
    double totals[kColumns];
    std::copy_n(in, count, totals);
    if (count == 1) {
      double total = totals[0];
      for (int64_t k = 1; k < extent; ++k) total = step(total, double{in[k * stride]});
      totals[0] = total;
    }
    for (int64_t k = 1; count > 1 && k < extent; ++k) {
      for (int64_t c = 0; c < count; ++c) totals[c] = step(totals[c], double{in[k * stride + c]});
    }
    for (int64_t c = 0; c < count; ++c) out[c] = static_cast<float>(totals[c] / divisor);
  };
  return plan_columns<float>("reduce", around, threads, kColumns, fold);
}

/// The first NaN, or else the first of the largest values times `sign`.
Job plan_position(const Around& around, int64_t threads, float sign) {
  const auto find = [=](const float* in, int64_t extent, int64_t stride, int64_t, int64_t* out) {
    int64_t best = 0;
    for (int64_t k = 1; k < extent && !std::isnan(in[best * stride]); ++k) {
      if (!(sign * in[k * stride] <= sign * in[best * stride])) best = k;
    }
    *out = best;
  };
  return plan_columns<int64_t>("position", around, threads, 1, find);
}

/// Plans `work(in, count, out)` for each run along the axis. One that is not dense goes through
/// the scratch.
template <class Work>
Job plan_rows(const char* kernel, const Around& around, int64_t threads, const Work& work) {
  const auto rows = [=](const Task& task, Range range) {
    const auto [outer, extent, inner] = around;
    auto* dense = as<float>(task.scratch);
    for (int64_t row = range.begin; row < range.end; ++row) {
      const int64_t at = row / inner * extent * inner + row % inner;
      if (inner == 1) {
        work(task.in<float>() + at, extent, task.out<float>() + at);
        continue;
      }
      for (int64_t k = 0; k < extent; ++k) dense[k] = task.in<float>()[at + k * inner];
      work(dense, extent, dense + extent);
      for (int64_t k = 0; k < extent; ++k) task.out<float>()[at + k * inner] = dense[extent + k];
    }
  };
  const Split split = Split::among(threads, around.outer * around.inner, 8 * around.extent);
  return ranged_job(kernel, split, rows, around.inner > 1 ? 8 * around.extent : 0);
}

/// Running sums, which are kept in `Wide`.
template <class T, class Wide>
Job plan_running_sums(const Around& around, int64_t threads) {
  const auto columns = [=](const Task& task, Range range) {
    for (int64_t column = range.begin; column < range.end; ++column) {
      int64_t at = column / around.inner * around.extent * around.inner + column % around.inner;
      Wide sum = 0;
      for (int64_t k = 0; k < around.extent; ++k, at += around.inner) {
        task.out<T>()[at] = static_cast<T>(sum += static_cast<Wide>(task.in<T>()[at]));
      }
    }
  };
  return ranged_job("cumsum", Split::among(threads, around.outer * around.inner, 4 * around.extent),
                    columns);
}

}  // namespace

Planner bind_reduce(Binder& op) {
  using enum ops::Reduction;
  const auto reduce = op.as<attrs::Reduce>();
  reduce.shape(op.type(0).shape);
  const auto [kind, first, last] = reduce;
  const bool finds = finds_position(kind);
  require_types(op, {DType::F32}, finds ? DType::I64 : DType::F32);
  if (finds && first != last) fail("it finds a position along one axis alone");
  const Layout layout = read_around(op, first, last);
  return [=](std::span<const Planned> in, int64_t threads) -> StagePlan {
    const Planned result{reduce.shape(in[0].shape)};
    const Around around = Around::axes(in[0].shape, layout, first, last);
    if (finds) return {result, plan_position(around, threads, kind == ArgMax ? 1 : -1)};
    if (kind == Max)
      return {result,
              plan_fold(around, threads, 1, [](double a, double b) { return formula::max(a, b); })};
    if (kind == Min)
      return {result,
              plan_fold(around, threads, 1, [](double a, double b) { return formula::min(a, b); })};
    const auto divisor = static_cast<double>(kind == Mean ? around.extent : 1);
    return {result, plan_fold(around, threads, divisor, std::plus<double>())};
  };
}

Planner bind_cumsum(Binder& op) {
  const DType dtype = op.result().is_float() ? DType::F32 : DType::I64;
  require_types(op, {dtype}, dtype);
  const int64_t axis = op.as<attrs::Axis>().within(op.type(0).rank());
  const Layout layout = read_around(op, axis, axis);
  return [=](std::span<const Planned> in, int64_t threads) -> StagePlan {
    const auto plan = dtype == DType::F32 ? plan_running_sums<float, double>
                                          : plan_running_sums<int64_t, uint64_t>;
    return {in[0], plan(Around::axes(in[0].shape, layout, axis, axis), threads)};
  };
}

Planner bind_softmax(Binder& op) {
  require_types(op, {DType::F32}, DType::F32);
  const int64_t axis = op.as<attrs::Axis>().within(op.type(0).rank());
  const Layout layout = read_around(op, axis, axis);
  const auto row = [logarithm = op.as<attrs::Softmax>().log, safe = op.as<attrs::Softmax>().safe,
                    &kernels = op.kernels()](const float* in, int64_t count, float* out) {
    kernels.softmax(in, count, logarithm, safe, out);
  };
  return [=](std::span<const Planned> in, int64_t threads) -> StagePlan {
    return {in[0],
            plan_rows("softmax", Around::axes(in[0].shape, layout, axis, axis), threads, row)};
  };
}

}  // namespace qatc::runtime
