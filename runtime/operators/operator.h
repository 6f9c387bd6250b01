// An operator checks an instruction once, at load, and returns a Planner, which makes a Job for
// each input shape. Between them they refuse whatever would take a kernel outside its buffers.
#pragma once

#include <functional>
#include <span>

#include "runtime/aten_hook.h"
#include "runtime/format/program.h"
#include "runtime/kernels/job.h"
#include "runtime/kernels/kernels.h"

namespace qatc::runtime {

/// The order of a value's elements. Only values of rank 4 can be channels-last.
enum class Layout : uint8_t { Plain, ChannelsLast };

/// What is known of a value once the shapes of the inputs are.
struct Planned {
  Shape shape;       ///< In PyTorch's order of axes, whatever the layout.
  int64_t size = 0;  ///< The value itself, for DType::Size.
};

struct Step {
  Planned result;
  Job job;
  int64_t macs = 0;
};

using Planner = std::function<Step(std::span<const Planned> inputs, int64_t threads)>;

/// An operator's view of its instruction. Each `read` adds one input to its planner and its tasks.
class Binder {
 public:
  struct Read {
    int32_t value;
    std::optional<Layout> layout;  ///< None if only the shape or the size is needed.
  };

  /// `sum` is a quantized add that the instruction, a convolution, is to compute as well.
  Binder(const Program& program, int32_t index, const Instruction* sum,
         std::span<const Layout> layouts, const Kernels& kernels, const AtenHook* hook);

  const Instruction& instruction() const { return program_[index_]; }
  const Attributes& attributes() const { return instruction().attributes; }
  const Type& result() const { return instruction().type; }
  const Kernels& kernels() const { return kernels_; }
  const AtenHook* hook() const { return hook_; }

  size_t operand_count() const { return instruction().operands.size(); }
  bool has(size_t operand) const;
  const Type& type(size_t operand) const { return program_[value(operand)].type; }
  const Tensor& constant(size_t operand, DType dtype) const;

  /// Whether the op computes on uint8 activations. Operands below `count` must be of that kind,
  /// or else float32; so must the result, unless `any_result`.
  bool on_quantized(size_t count, bool any_result = false) const;

  /// Reads an operand channels-last if its rank is 4, which the result then is too.
  const Type& read(size_t operand);
  /// Reads an operand in PyTorch's order, which the result then has too.
  const Type& read_plain(size_t operand);
  /// Reads an operand in the layout that it has, and returns that.
  Layout read_as_is(size_t operand);
  const Type& read_shape(size_t operand);

  /// If an add is fused: reads its other operand, and returns it with the convolution as `a`.
  std::optional<Addition> read_residual();

  /// Says that a sample's result may depend on other samples, or on their number.
  void mix_samples() { mixes_samples_ = true; }
  bool mixes_samples() const { return mixes_samples_; }

  void set_result_layout(Layout layout) { layout_ = layout; }
  Layout result_layout() const { return result().rank() == 4 ? layout_ : Layout::Plain; }
  const std::vector<Read>& reads() const { return reads_; }

 private:
  int32_t value(size_t operand) const;
  const Type& read_value(int32_t value, Layout layout);

  const Program& program_;
  int32_t index_;
  const Instruction* sum_;
  std::span<const Layout> layouts_;
  const Kernels& kernels_;
  const AtenHook* hook_;
  std::vector<Read> reads_;
  Layout layout_ = Layout::ChannelsLast;
  bool mixes_samples_ = false;
};

/// The planner for the instruction's op.
Planner bind_operator(Binder& binder);

/// Copies a value of `dtype` from one layout into another, or into the same.
Planner relayout(DType dtype, Layout from, Layout to, const Kernels& kernels);

}  // namespace qatc::runtime
