#include "runtime/operators/operators.h"

namespace qatc::runtime {
namespace {

/// Normalizes dense rows.
class Normalizer {
 public:
  // A copy starts on a cache line, and the file's constant may not.
  explicit Normalizer(const Binder& op)
      : kernels_(op.kernels()),
        eps_(Tensor::of<double>({}, {op.as<attrs::LayerNorm>().eps}).cast(DType::F32)),
        is_rms_(op.as<attrs::LayerNorm>().rms),
        is_scaled_(op.has(1)),
        gamma_(is_scaled_ ? op.constant(1, DType::F32).clone() : Tensor()),
        beta_(op.has(2) ? op.constant(2, DType::F32).clone() : Tensor(DType::F32, gamma_.shape())) {
    if (gamma_.shape() != beta_.shape()) fail("its gamma and beta differ in shape");
  }

  void check(const Shape& shape, int64_t axis) const {
    if (is_scaled_ && gamma_.shape() != Shape(shape.begin() + axis, shape.end()))
      fail("it normalizes {}, but its input is {}", to_string(gamma_.shape()), to_string(shape));
  }

  void operator()(const float* in, int64_t rows, int64_t width, float* out) const {
    const Norm norm{*as<float>(eps_.data()), is_rms_, as<float>(gamma_.data()),
                    as<float>(beta_.data())};
    kernels_.normalize(in, rows, width, norm, out);
  }

 private:
  const Kernels& kernels_;
  Tensor eps_;
  bool is_rms_, is_scaled_;
  Tensor gamma_, beta_;
};

}  // namespace

Planner bind_layer_norm(Binder& op) {
  require_types(op, {DType::F32}, DType::F32);
  const int64_t rank = op.read_plain(0).rank();
  const int64_t axis = op.as<attrs::Axis>().within(rank);
  if (axis == 0) op.mix_samples();
  std::optional<TokenQuantizer> quantize;
  if (op.post_op(Op::Quantize)) quantize.emplace(op);
  return [=, normalize = Normalizer(op), keeps_floats = op.has_appendix()](
             std::span<const Planned> in, int64_t threads) -> StagePlan {
    const Shape& shape = in[0].shape;
    normalize.check(shape, axis);
    const Around around = Around::axes(shape, Layout::Plain, axis, rank - 1);
    const int64_t width = around.extent;
    const Split split = Split::among(threads, around.outer, 8 * width);
    if (!quantize) {
      const auto floats = [=](const Task& task, Range rows) {
        normalize(task.in<float>() + rows.begin * width, rows.size(), width,
                  task.out<float>() + rows.begin * width);
      };
      return {in[0], ranged_job("layer_norm", split, floats)};
    }
    quantize->check(shape);
    const int64_t first_token = keeps_floats ? appendix_offset(4 * element_count(shape)) : 0;
    const int64_t float_bytes = keeps_floats ? 0 : 4 * kRowsInNorm * width;
    const auto tokens = [=, quantize = *quantize](const Task& task, Range rows) {
      for (int64_t row = rows.begin; row < rows.end; row += kRowsInNorm) {
        const int64_t count = std::min(kRowsInNorm, rows.end - row);
        float* const floats =
            keeps_floats ? task.out<float>() + row * width : as<float>(task.scratch);
        normalize(task.in<float>() + row * width, count, width, floats);
        quantize({floats, width}, count, width, task.scratch + float_bytes,
                 task.output + first_token + row * token_bytes(width));
      }
    };
    return {.result = in[0],
            .job = ranged_job("layer_norm", split, tokens, float_bytes + quantize->scratch_bytes()),
            .appendix_bytes = keeps_floats ? around.outer * token_bytes(width) : 0};
  };
}

}  // namespace qatc::runtime
