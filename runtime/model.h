#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/aten_hook.h"
#include "runtime/format/program.h"

namespace qatc::runtime {

struct Options {
  int threads = 0;                 ///< 0 is one for each CPU that the process may use.
  std::string isa;                 ///< "scalar", "avx2", ...; empty is the best that the CPU has.
  const AtenHook* aten = nullptr;  ///< Without it, a model that needs LibTorch is refused.
  int plans = 8;  ///< For how many sets of input shapes the plan and its memory are kept.
  int64_t plan_bytes = 256 << 20;  ///< And how much memory, if the latest alone does not need more.
  std::vector<std::string> skipped_rewrites;  ///< By name. No result depends on them.
};

struct Port {
  std::string name;
  Type type;
};

/// One step of a run.
struct Layer {
  std::string op;
  std::string module;
  std::string kernel;
  Shape shape;
  int64_t macs = 0;
  double seconds = 0;
  int64_t scratch = 0;  ///< Bytes for each thread.
  bool is_quantized = false;
  std::vector<std::string> post_ops;  ///< The ops that it computes as well.
  /// In a profile: what its multiplications alone would take, at the CPU's measured peak.
  double seconds_at_peak = 0;
};

/// A loaded .qatc model. Inputs and outputs are dense and in PyTorch's order of axes. Every method
/// may be called from several threads at once.
class Model {
 public:
  explicit Model(Program program, const Options& options = {});
  static Model load(const Path& path, const Options& options = {});

  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;
  std::string_view isa() const;
  int threads() const;

  std::vector<Tensor> run(std::span<const Tensor> inputs) const;

  std::vector<Shape> output_shapes(std::span<const Tensor> inputs) const;
  /// Tensors that fit the results for these inputs.
  std::vector<Tensor> allocate_outputs(std::span<const Tensor> inputs) const;

  /// Writes into `outputs`, which may not overlap the inputs. After the first call for a shape, it
  /// allocates nothing.
  void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const;

  /// The steps that inputs of these shapes would take. Nothing runs, so there are no times.
  std::vector<Layer> layers(std::span<const Shape> inputs) const;

  /// Runs once and times every step, but those whose results later runs reuse.
  std::vector<Layer> profile(std::span<const Tensor> inputs) const;

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace qatc::runtime
