// An operator checks an instruction once, at load, and returns a Planner, which makes a Job for
// each input shape. Between them they refuse whatever would take a kernel outside its buffers.
#pragma once

#include <functional>
#include <span>

#include "runtime/aten_hook.h"
#include "runtime/format/program.h"
#include "runtime/kernels/job.h"
#include "runtime/kernels/kernels.h"
#include "runtime/kernels/weight_pool.h"
#include "runtime/operators/chain.h"
#include "runtime/operators/shared_matrix.h"
#include "runtime/operators/view.h"

namespace qatc::runtime {

struct Maker;

/// What is known of a value once the shapes of the inputs are.
struct Planned {
  Shape shape;       ///< In PyTorch's order of axes, whatever the layout.
  int64_t size = 0;  ///< The value itself, for DType::Size.
  /// For an op that `takes_views`: where its elements are. The last axis is dense, and the one
  /// before it steps evenly.
  std::optional<View> view;
  /// If its reader may absorb the stage that makes it.
  std::shared_ptr<const Maker> maker;
};

/// What a Planner makes of one stage, for one set of shapes.
struct StagePlan {
  Planned result;
  Job job;
  int64_t macs = 0;
  /// If there is one, it makes the job, which is then done only for a stage that will run.
  std::function<Job()> make_job;
  /// How many stages it absorbs: the maker of its first input, the maker of that one's, and so on.
  int absorbed = 0;
  int64_t appendix_bytes = 0;  ///< What it stores behind its result; see Chain.
};

/// Where the appendix of a value of so many bytes starts.
constexpr int64_t appendix_offset(int64_t bytes) { return round_up(bytes, kCacheLine); }

using Planner = std::function<StagePlan(std::span<const Planned> inputs, int64_t threads)>;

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
    std::vector<bool> is_part;       ///< Of the values so far: whether a `cat` has them in place.
    std::vector<bool> feeds_images;  ///< For each value: whether some user wants it channels-last.
    std::vector<bool> is_output;     ///< For each value.
    const Kernels& kernels;
    const AtenHook* hook;
    WeightPool& pool;
    /// By their constant, their parts and their tokens' bits.
    std::map<std::tuple<int32_t, int64_t, int32_t>, std::shared_ptr<SharedMatrix>> matrices;
  };

  /// It is the view of the first instruction of the chain.
  Binder(const Program& program, const Chain& chain, Surroundings& surroundings);

  const Instruction& instruction() const { return program_[index_]; }
  const Attributes& attributes() const { return instruction().attributes; }
  template <HasFields Struct>
  Struct as() const {
    return attributes().as<Struct>();
  }
  const Type& result() const { return instruction().type; }
  const Kernels& kernels() const { return around_.kernels; }
  const AtenHook* hook() const { return around_.hook; }
  WeightPool& pool() const { return around_.pool; }
  bool is_quantized() const { return instruction().quantized; }
  bool feeds_images() const { return around_.feeds_images[index_]; }
  bool is_output() const { return around_.is_output[index_]; }
  bool may_be_absorbed() const { return chain_.may_be_absorbed; }
  bool has_appendix() const { return !chain_.appendix.empty(); }
  bool is_appendix() const { return chain_.is_appendix; }

  size_t operand_count() const { return instruction().operands.size(); }
  bool has(size_t operand) const;
  const Type& type(size_t operand) const { return program_[value(operand)].type; }
  Layout layout_of(size_t operand) const { return around_.layouts[value(operand)]; }
  /// Whether an operand is known to be the extent of an axis of operand 0.
  bool is_extent_of_input(size_t operand, int64_t axis) const;
  bool is_constant(size_t operand) const { return program_[value(operand)].op == Op::Constant; }
  const Tensor& constant(size_t operand, DType dtype) const;
  /// A constant weight, which is int8 if the op is quantized, and else float.
  std::shared_ptr<SharedMatrix> matrix(size_t operand, int64_t parts = 1, int32_t token_bits = 8);
  /// A float bias for so many channels, which may have been left out, as a PackedMatrix takes it.
  AlignedVector<float> padded_bias(size_t operand, int64_t channels) const;

  /// Whether the op computes on uint8 activations. Operands below `count` must be of that kind,
  /// or else float32; so must the result, unless `any_result`.
  bool on_quantized(size_t count, bool any_result = false) const;

  /// Reads an operand with its channels innermost, as the result then has them too.
  const Type& read_channels_last(size_t operand);
  /// Reads an operand in PyTorch's order, which the result then has too.
  /// A constant that `broadcasts` over the batch is the same for every sample.
  const Type& read_plain(size_t operand, bool broadcasts = false);
  /// Reads an operand that has a scale for each token. No other way of reading takes one.
  const Type& read_tokens(size_t operand);
  /// Reads an operand in the layout that it has, and returns that.
  Layout read_as_is(size_t operand);
  /// Reads the first `count` operands, and returns the result's layout: channels-last if one of
  /// them is. Those of fewer axes than the result are read plain.
  Layout read_alike(size_t count);
  const Type& read_shape(size_t operand);
  /// Says that this size operand becomes the result's first extent. If it is the batch's size, the
  /// op keeps its samples apart. Any other size there mixes them.
  void read_batch_at(size_t operand);

  /// The rest of the chain. If it has an add, this reads the residual, in the result's layout.
  std::vector<PostOp> read_post_ops();
  /// The instructions of the rest of the chain, and of its appendix.
  std::vector<const Instruction*> post_ops() const;
  /// The instruction of this op in the rest of the chain, or null.
  const Instruction* post_op(Op op) const;
  /// If the rest of the chain has an add, this reads the residual, in the result's layout.
  bool read_residual();
  /// The value of a constant operand of a post-op, which may have been left out.
  std::optional<Tensor> floats(const Instruction& user, size_t operand) const;
  /// If the result is a part of a concatenation: the channels of that, or else 0.
  int64_t output_stride() const;
  /// Whether the operand's kernel writes it into this op's result.
  bool is_in_place(size_t operand) const { return around_.is_part[value(operand)]; }

  /// Says that a sample's result may depend on other samples, or on their number.
  void mix_samples() { mixes_samples_ = true; }
  bool mixes_samples() const { return mixes_samples_ || batch_sizes_ != 0; }

  /// Says that the op reads rows wherever they lie, which spares copying a slice or a permutation.
  void take_views() { takes_views_ = true; }
  bool takes_views() const { return takes_views_; }

  /// Says that the kernel writes its result in an order of its own, where this view finds it. That
  /// costs no copy if it is the order into which the result's users rearrange it.
  using Storage = View (*)(Shape);
  void store_as(Storage view) { storage_ = view; }
  Storage storage() const { return storage_; }

  void set_result_layout(Layout layout) { layout_ = layout; }
  Layout result_layout() const { return result().rank() > 2 ? layout_ : Layout::Plain; }
  const std::vector<Read>& reads() const { return reads_; }

 private:
  int32_t value(size_t operand) const;
  bool is_batch_size(size_t operand) const;
  const Type& read_value(int32_t value, Layout layout, bool broadcasts = false);

  const Program& program_;
  int32_t index_;
  const Chain& chain_;
  Surroundings& around_;
  std::vector<Read> reads_;
  Layout layout_ = Layout::ChannelsLast;
  bool mixes_samples_ = false;
  bool takes_views_ = false;
  Storage storage_ = nullptr;
  int batch_sizes_ = 0;  // That are read, and not accounted for.
};

Operator bind_operator(Binder& binder);

}  // namespace qatc::runtime
