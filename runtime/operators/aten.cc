// Any op without a kernel here, run through the AtenHook. Unlike the others, it allocates.
#include "runtime/operators/operators.h"

namespace qatc::runtime {
namespace {

/// Ones, or for floats the identity matrix in each pair of last axes. An op that refuses zeros, as
/// an inverse or a division of integers does, takes these.
Tensor regular_values(DType dtype, const Shape& shape) {
  Tensor values(dtype, shape);
  const bool is_matrix = shape.size() > 1 && dtype != DType::I64 && dtype != DType::I32;
  const auto is_one = [&](int64_t at) {
    return !is_matrix || at % shape.back() == at / shape.back() % shape.rbegin()[1];
  };
  for (int64_t at = 0; at < values.size(); ++at) {
    if (!is_one(at)) continue;
    if (dtype == DType::C64) {
      as<float>(values.data())[2 * at] = 1;
    } else {
      with_element_type(dtype, [&]<class T>(T) { as<T>(values.data())[at] = 1; });
    }
  }
  return values;
}

}  // namespace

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
  std::vector<std::optional<Tensor>> constants;
  for (size_t i = 0; i < op.operand_count(); ++i) {
    dtypes.push_back((op.type(i).dtype == DType::Size ? op.read_shape(i) : op.read_plain(i)).dtype);
    constants.push_back(op.is_constant(i) ? std::optional(op.constant(i, dtypes[i]))
                                          : std::nullopt);
  }
  op.set_result_layout(Layout::Plain);
  op.mix_samples();

  return [=, dtype = op.result().dtype](std::span<const Planned> planned, int64_t) -> StagePlan {
    // `elements(i, dtype, shape)` gives each operand that is not known while planning.
    const auto invoke = [=,
                         in = std::vector(planned.begin(), planned.end())](const auto& elements) {
      std::vector<Tensor> operands;
      for (size_t i = 0; i < in.size(); ++i) {
        if (dtypes[i] == DType::Size) {
          operands.push_back(Tensor::of_size(in[i].size));
        } else if (const auto& constant = constants[i]) {
          operands.push_back(*constant);
        } else {
          operands.push_back(elements(i, dtypes[i], in[i].shape));
        }
      }
      return hook->call(call, operands);
    };
    // Only a call tells the shape of the result, so it gets made-up values.
    const auto [probe, macs] = [&] {
      try {
        return invoke([](size_t, DType type, const Shape& shape) { return Tensor(type, shape); });
      } catch (const Error&) {
        return invoke(
            [](size_t, DType type, const Shape& shape) { return regular_values(type, shape); });
      }
    }();
    const auto run = [=, shape = probe.shape()](const Task& task) {
      const Tensor result = invoke([&](size_t i, DType type, const Shape& extents) {
                              return Tensor::borrow(type, extents, task.inputs[i]);
                            }).value;
      if (result.shape() != shape || result.dtype() != dtype) {
        fail("the shape of {} depends on the data, which a plan cannot hold", call);
      }
      std::copy_n(result.data(), result.bytes(), task.output);
    };
    return {{probe.shape()}, {"aten", 1, 0, run}, macs};
  };
}

}  // namespace qatc::runtime
