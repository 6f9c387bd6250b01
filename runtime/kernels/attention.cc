#include "runtime/kernels/attention.h"

#include "runtime/kernels/conv_parts.h"

namespace qatc::runtime {
namespace {

template <class T>
Rows<T> rows_of(T* data, const Matrices& matrices, int64_t head) {
  return {data + matrices.starts[head], matrices.row_stride};
}

AttentionArgs arguments_for(const Attention& a, const Kernels& kernels, int64_t head, Range queries,
                            const Task& task) {
  return {.query = rows_of(task.in<float>(0), a.query, head),
          .key = rows_of(task.in<float>(1), a.key, head),
          .value = rows_of(task.in<float>(2), a.value, head),
          .bias = a.bias ? rows_of(task.in<float>(4), *a.bias, head) : Rows<const float>(),
          .bias_is_one_column = a.bias_is_one_column,
          .result = rows_of(task.out<float>(), a.result, head),
          .first_query = queries.begin,
          .end_query = queries.end,
          .keys = a.keys,
          .depth = a.depth,
          .value_depth = a.value_depth,
          .scale = task.in<float>(3)[a.scale_at],
          .causal = a.causal,
          .is_paired = kernels.prefers_pairs(),
          .scratch = task.scratch};
}

}  // namespace

Job plan_attention(Attention attention, const Kernels& kernels, int64_t threads) {
  const Attention& a = attention;
  if (std::max(a.keys, a.depth) > INT32_MAX / 8)
    fail("its keys are too many or too long; use a shorter input");
  const Split queries(a.queries, balance(1, a.heads(), threads), AttentionScratch::kMostLanes);
  const int64_t tasks = a.heads() * queries.parts();
  const int64_t scratch = AttentionScratch(a.keys, a.depth, a.value_depth, nullptr).bytes();
  // A product of bytes counts as half a product of int16, which it is with a dot product.
  const int64_t products =
      a.heads() * a.queries * a.keys * (a.depth / 2 + a.value_depth) / (a.causal ? 2 : 1);
  return {"attention",
          tasks,
          scratch,
          [queries, &kernels, attention = std::move(attention)](const Task& task) {
            kernels.attend(arguments_for(attention, kernels, task.index / queries.parts(),
                                         queries[task.index % queries.parts()], task));
          },
          {kernels.prefers_pairs() ? Product::PairedShorts : Product::Shorts, products}};
}

}  // namespace qatc::runtime
