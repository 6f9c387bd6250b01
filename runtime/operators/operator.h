// An operator checks an instruction once, at load, and returns a Planner, which makes a Job for
// each input shape. Between them they refuse whatever would take a kernel outside its buffers.
#pragma once

#include <functional>
#include <span>

#include "runtime/aten_hook.h"
#include "runtime/format/program.h"
#include "runtime/kernels/job.h"
#include "runtime/kernels/kernels.h"
#include "runtime/operators/view.h"

namespace qatc::runtime {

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

/// What an op that only moves elements has in place of a Planner. It turns a view of its first
/// input into a view of its result, and may decline any but the dense one.
using Mover = std::function<std::optional<View>(const View&, std::span<const Planned> inputs)>;

using Operator = std::variant<Planner, Mover>;

/// An operator's view of its instruction. Each `read` adds one input to its planner and its tasks.
class Binder {
 public:
  struct Read {
    int32_t value;
    std::optional<Layout> layout;  ///< None if only the shape or the size is needed.
  };

  struct Surroundings {
    std::vector<Layout> layouts;     ///< Of the values so far.
    std::vector<bool> feeds_images;  ///< For each value: whether some user wants it channels-last.
    const Kernels& kernels;
    const AtenHook* hook;
  };

  /// `sum` is a quantized add that the instruction, a convolution, is to compute as well.
  Binder(const Program& program, int32_t index, const Instruction* sum,
         const Surroundings& surroundings);

  const Instruction& instruction() const { return program_[index_]; }
  const Attributes& attributes() const { return instruction().attributes; }
  const Type& result() const { return instruction().type; }
  const Kernels& kernels() const { return around_.kernels; }
  const AtenHook* hook() const { return around_.hook; }
  bool is_quantized() const { return instruction().op.starts_with("quantized::"); }
  bool feeds_images() const { return around_.feeds_images[index_]; }

  size_t operand_count() const { return instruction().operands.size(); }
  bool has(size_t operand) const;
  const Type& type(size_t operand) const { return program_[value(operand)].type; }
  Layout layout_of(size_t operand) const { return around_.layouts[value(operand)]; }
  /// Whether an operand is known to be the extent of an axis of operand 0.
  bool is_extent_of_input(size_t operand, int64_t axis) const;
  const Tensor& constant(size_t operand, DType dtype) const;

  /// Whether the op computes on uint8 activations. Operands below `count` must be of that kind,
  /// or else float32; so must the result, unless `any_result`.
  bool on_quantized(size_t count, bool any_result = false) const;

  /// Reads an operand with its channels innermost, as the result then has them too.
  const Type& read_channels_last(size_t operand);
  /// Reads an operand in PyTorch's order, which the result then has too.
  const Type& read_plain(size_t operand);
  /// Reads an operand in the layout that it has, and returns that.
  Layout read_as_is(size_t operand);
  /// Reads the first `count` operands, and returns the result's layout: channels-last if one of
  /// them is. Those of fewer axes than the result are read plain.
  Layout read_alike(size_t count);
  const Type& read_shape(size_t operand);
  /// Says that this size operand is the result's first extent. The batch's size may stand there
  /// without mixing samples, and nothing else may.
  void read_batch_at(size_t operand);

  /// If an add is fused: reads its other operand, and returns it with the convolution as `a`.
  std::optional<Addition> read_residual();

  /// Says that a sample's result may depend on other samples, or on their number.
  void mix_samples() { mixes_samples_ = true; }
  bool mixes_samples() const { return mixes_samples_ || batch_sizes_ != 0; }

  void set_result_layout(Layout layout) { layout_ = layout; }
  Layout result_layout() const { return result().rank() > 2 ? layout_ : Layout::Plain; }
  const std::vector<Read>& reads() const { return reads_; }

 private:
  int32_t value(size_t operand) const;
  bool is_batch_size(size_t operand) const;
  /// A constant that `broadcasts` over the batch is the same for every sample.
  const Type& read_value(int32_t value, Layout layout, bool broadcasts = false);

  const Program& program_;
  int32_t index_;
  const Instruction* sum_;
  const Surroundings& around_;
  std::vector<Read> reads_;
  Layout layout_ = Layout::ChannelsLast;
  bool mixes_samples_ = false;
  int batch_sizes_ = 0;  // That are read, and not accounted for.
};

Operator bind_operator(Binder& binder);
/// Whether an op is one that works on channels-last images.
bool takes_images(std::string_view op);

}  // namespace qatc::runtime
