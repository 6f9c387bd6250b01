#pragma once

#include "runtime/operators/operator.h"

namespace qatc::runtime {

/// The post-ops of an elementwise op that gives floats: functions, arithmetic with constants, and
/// at last a quantize. A block of elements goes through all of them while it is in the cache.
class FloatPostOps {
 public:
  /// Computes some elements of the chain's first op, and writes them from `out` on.
  using Head = std::function<void(const Task&, Range elements, float* out)>;

  /// `op` has read its operands, so its layout is known.
  explicit FloatPostOps(const Binder& op);

  StagePlan plan(const char* kernel, const Shape& shape, int64_t threads, const Head& head) const;

 private:
  struct WithConstant {
    Binary function;
    Tensor constant;  ///< It varies along one axis at most, so it is the same in every layout.
  };
  struct Quantize {
    float inverse_scale;
    OutputStage stage;
    std::string place;
  };
  /// Changes some elements, which are at `values`, in place.
  using Step = std::function<void(Range elements, float* values)>;

  Step step_for(const Unary& function, const Shape& shape) const;
  Step step_for(const WithConstant& arithmetic, const Shape& shape) const;

  const Kernels& kernels_;
  Layout layout_;
  std::vector<std::variant<Unary, WithConstant>> post_ops_;
  std::optional<Quantize> quantize_;
};

}  // namespace qatc::runtime
