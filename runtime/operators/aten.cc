// Any op without a kernel here, run through the AtenHook. Unlike the others, it allocates.
#include "runtime/operators/operators.h"

namespace qatc::runtime {

Planner bind_aten(Binder& op) {
  const auto call = op.as<attrs::Call>().call;
  const AtenHook* hook = op.hook();
  if (!hook) {
    fail(
        "it needs {} from LibTorch, which this program does not link; run the model with the qatc "
        "command or library, or change it until it quantizes with --standalone",
        call.substr(0, call.find('(')));
  }
  std::vector<DType> dtypes;
  for (size_t i = 0; i < op.operand_count(); ++i) {
    dtypes.push_back((op.type(i).dtype == DType::Size ? op.read_shape(i) : op.read_plain(i)).dtype);
  }
  op.set_result_layout(Layout::Plain);
  op.mix_samples();

  return [=, dtype = op.result().dtype](std::span<const Planned> planned, int64_t) -> Step {
    // Without buffers, the operands are zeros: enough to learn the shape of the result.
    const auto invoke = [=, in = std::vector(planned.begin(), planned.end())](const Task* task) {
      std::vector<Tensor> operands;
      for (size_t i = 0; i < in.size(); ++i) {
        if (dtypes[i] == DType::Size) {
          operands.push_back(Tensor::of_size(in[i].size));
        } else if (task) {
          operands.push_back(Tensor::borrow(dtypes[i], in[i].shape, task->inputs[i]));
        } else {
          operands.emplace_back(dtypes[i], in[i].shape);
        }
      }
      return hook->call(call, operands);
    };
    const auto [probe, macs] = invoke(nullptr);
    const auto run = [=, shape = probe.shape()](const Task& task) {
      const Tensor result = invoke(&task).value;
      if (result.shape() != shape || result.dtype() != dtype) {
        fail("the shape of {} depends on the data, which a plan cannot hold", call);
      }
      std::copy_n(result.data(), result.bytes(), task.output);
    };
    return {{probe.shape()}, {"aten", 1, 0, run}, macs};
  };
}

}  // namespace qatc::runtime
