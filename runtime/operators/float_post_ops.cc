#include "runtime/operators/float_post_ops.h"

#include "runtime/operators/broadcast.h"
#include "runtime/operators/operators.h"

namespace qatc::runtime {
namespace {

/// Elements. With those of the operands, they take half of a small first-level cache.
constexpr int64_t kBlock = 2048;

}  // namespace

FloatPostOps::FloatPostOps(const Binder& op) : kernels_(op.kernels()), layout_(op.result_layout()) {
  for (const Instruction* next : op.post_ops()) {
    at_place(next->describe(), [&] {
      if (next->op == Op::Quantize) {
        const Quantization& range = next->type.quant();
        quantize_ = {inverse_scale(range), output_stage(range), next->describe()};
      } else if (const std::optional<Tensor> constant = op.floats(*next, 1)) {
        // A copy starts on a cache line.
        post_ops_.emplace_back(WithConstant{binary_of(*next), constant->clone()});
      } else {
        post_ops_.emplace_back(function_of(*next));
      }
    });
  }
}

FloatPostOps::Step FloatPostOps::step_for(const Unary& function, const Shape& /*shape*/) const {
  return [function, &kernels = kernels_](Range elements, float* values) {
    kernels.map(function, values, elements.size(), values);
  };
}

FloatPostOps::Step FloatPostOps::step_for(const WithConstant& arithmetic,
                                          const Shape& shape) const {
  const Broadcast walk({{shape, arithmetic.constant.shape()}}, layout_);
  common_shape(shape, walk.shape());
  return [walk, arithmetic, &kernels = kernels_](Range elements, float* values) {
    const float* constant = as<float>(arithmetic.constant.data());
    combine_in_place(kernels, arithmetic.function, walk, constant, elements, values);
  };
}

StagePlan FloatPostOps::plan(const char* kernel, const Shape& shape, int64_t threads,
                             const Head& head) const {
  std::vector<Step> steps;
  steps.reserve(post_ops_.size());
  for (const auto& post_op : post_ops_)
    steps.push_back(std::visit([&](const auto& each) { return step_for(each, shape); }, post_op));

  const auto blocks = [head, steps, quantize = quantize_, &kernels = kernels_](const Task& task,
                                                                               Range range) {
    for (int64_t first = range.begin; first < range.end; first += kBlock) {
      const Range block{first, std::min(first + kBlock, range.end)};
      float* values = quantize ? as<float>(task.scratch) : task.out<float>() + first;
      head(task, block, values);
      for (const Step& step : steps) step(block, values);
      if (!quantize) continue;
      at_place(quantize->place, [&] {
        require_finite(kernels.quantize(values, block.size(), quantize->inverse_scale,
                                        quantize->stage, task.out<uint8_t>() + first));
      });
    }
  };
  const Split split = Split::among(threads, element_count(shape), 4, kCacheLine);
  return {{shape}, ranged_job(kernel, split, blocks, quantize_ ? 4 * kBlock : 0)};
}

}  // namespace qatc::runtime
