// Each step is a wave of tasks, and a task has some units of some samples. The same thread tends to
// get it in every wave, so its share of the hidden weights stays in that thread's cache. The
// products with the input wait for no step, and are made for a whole stretch of steps at once.

#include "runtime/kernels/recurrent.h"

namespace qatc::runtime {
namespace {

using ops::Cell;

/// The samples of a task, and about the rows of its product with the input.
constexpr int64_t kMostRows = 128;
/// The products of a step below which a second thread costs more than it saves.
constexpr int64_t kLeastProducts = 64 << 10;

class Recurrence {
 public:
  Recurrence(const RecurrentLayer& layer, const Kernels& kernels, int64_t steps, int64_t batch,
             int64_t threads)
      : layer_(layer),
        kernels_(kernels),
        steps_(steps),
        batch_(batch),
        gates_(ops::gates_of(layer.cell)),
        inputs_(layer.input.weights[0].inputs()),
        units_(layer.hidden.weights[0].outputs()),
        outputs_(layer.hidden.weights[0].inputs()),
        threads_(
            std::clamp<int64_t>(batch * gates_ * units_ * outputs_ / kLeastProducts, 1, threads)),
        unit_split_(units_, threads_, PackedMatrix::kChannelUnit),
        output_split_(outputs_, unit_split_.parts(), PackedMatrix::kChannelUnit),
        sample_split_(batch, std::max(ceil_div(batch, kMostRows), threads_ / unit_split_.parts())),
        stretch_(ceil_div(steps, ceil_div(steps, kMostRows / sample_split_.largest()))),
        no_bias_(PackedMatrix::padded(std::vector<float>(outputs_))) {}

  Job job() const {
    const PackedMatrix& input = layer_.input.weights[0];
    const PackedMatrix& hidden = layer_.hidden.weights[0];
    Products products = hidden.products(gates_ * steps_ * batch_);
    products.count += input.products(gates_ * steps_ * batch_).count;
    if (layer_.projection) products.count += layer_.projection->products(steps_ * batch_).count;
    return {.kernel = hidden.is_float() ? "recurrent_float" : "recurrent",
            .tasks = tasks(),
            .scratch = rows_bytes() + 4 * sums_size() + panel_size(),
            .run = [self = *this](const Task& task) { self.run(task); },
            .products = products,
            .waves = layer_.projection ? 2 * steps_ : steps_,
            .shared = 4 * (tasks() * stretch_ * sums_size() + batch_ * units_)};
  }

 private:
  /// What one task works on in one wave.
  struct Share {
    const Task& task;
    int64_t step;
    Range samples, units;
  };

  int64_t tasks() const { return sample_split_.parts() * unit_split_.parts(); }
  /// The sums of a task are [sample][gate][width].
  int64_t width() const { return round_up(unit_split_.largest(), PackedMatrix::kChannelUnit); }
  int64_t sums_size() const { return sample_split_.largest() * gates_ * width(); }

  // A thread's scratch has the rows of a product, its sums, and the kernel's panel.
  int64_t rows_bytes() const {
    const int64_t widest = 4 * std::max(inputs_, units_) + int64_t{sizeof(TokenScale)};
    return round_up(stretch_ * sample_split_.largest() * widest, kCacheLine);
  }
  int64_t panel_size() const {
    return std::max({layer_.input.weights[0].scratch_bytes(),
                     layer_.hidden.weights[0].scratch_bytes(),
                     layer_.projection ? layer_.projection->scratch_bytes() : 0});
  }
  float* hidden_sums(const Task& task) const { return as<float>(task.scratch + rows_bytes()); }
  std::byte* panel(const Task& task) const { return task.scratch + rows_bytes() + 4 * sums_size(); }

  // The shared memory has each task's sums for a stretch, and the units that await the projection.
  float* input_sums(const Task& task) const {
    return as<float>(task.shared) + task.index * stretch_ * sums_size();
  }
  Rows<float> unprojected(const Task& task) const {
    return {as<float>(task.shared) + tasks() * stretch_ * sums_size(), units_};
  }

  /// The hidden state that a step leaves. The one behind the last step is a copy of that step's.
  Rows<float> hidden_after(const Task& task, int64_t step) const {
    return {task.out<float>() + step * batch_ * outputs_, outputs_};
  }
  Rows<const float> hidden_before(const Task& task, int64_t step) const {
    return {step == 0 ? task.in<float>(1) : hidden_after(task, step - 1).first, outputs_};
  }

  void run(const Task& task) const {
    const int64_t part = task.index % unit_split_.parts();
    const Share share{task, layer_.projection ? task.wave / 2 : task.wave,
                      sample_split_[task.index / unit_split_.parts()], unit_split_[part]};
    if (layer_.projection && task.wave % 2 == 1) {
      if (part < output_split_.parts()) project(share, output_split_[part]);
      return;
    }
    if (share.step % stretch_ == 0) multiply_inputs(share);
    multiply_hidden(share);
    for (int64_t sample = share.samples.begin; sample < share.samples.end; ++sample)
      update(share, sample);
    if (!layer_.projection) copy_if_last(share, share.units);
  }

  /// Writes the rows of the task's samples as `weight` takes them.
  void prepare_rows(const PackedMatrix& weight, Rows<const float> rows, Range samples,
                    std::byte* to) const {
    rows.first = rows[samples.begin];
    if (weight.is_float()) {
      std::memcpy(to, rows.first, samples.size() * weight.row_bytes());
    } else {
      kernels_.quantize_tokens(rows, samples.size(), nullptr, weight.inputs(), UINT8_MAX,
                               as<uint8_t>(to));
    }
  }

  void multiply_gate(const Share& share, const Gates& gates, int64_t gate, int64_t count,
                     float* sums) const {
    gates.weights[gate].multiply({.rows = share.task.scratch,
                                  .count = count,
                                  .channels = share.units,
                                  .bias = &gates.bias[gate * units_ + share.units.begin],
                                  .out = {sums + gate * width(), gates_ * width()},
                                  .scratch = panel(share.task)});
  }

  void multiply_inputs(const Share& share) const {
    const auto& [task, step, samples, units] = share;
    const PackedMatrix& weight = layer_.input.weights[0];
    const int64_t count = std::min(stretch_, steps_ - step);
    for (int64_t i = 0; i < count; ++i) {
      prepare_rows(weight, {task.in<float>() + (step + i) * batch_ * inputs_, inputs_}, samples,
                   task.scratch + i * samples.size() * weight.row_bytes());
    }
    for (int64_t gate = 0; gate < gates_; ++gate)
      multiply_gate(share, layer_.input, gate, count * samples.size(), input_sums(task));
  }

  /// Every other step takes the gates backwards, and so starts with weights that are in the cache.
  void multiply_hidden(const Share& share) const {
    const auto& [task, step, samples, units] = share;
    prepare_rows(layer_.hidden.weights[0], hidden_before(task, step), samples, task.scratch);
    for (int64_t i = 0; i < gates_; ++i) {
      multiply_gate(share, layer_.hidden, step % 2 == 0 ? i : gates_ - 1 - i, samples.size(),
                    hidden_sums(task));
    }
  }

  /// Equations (21) and (22).
  void update(const Share& share, int64_t sample) const {
    using enum Unary::Kind;
    const auto& [task, step, samples, units] = share;
    const int64_t count = units.size();
    const int64_t row = sample - samples.begin;
    const Rows<const float> x{
        input_sums(task) + (step % stretch_ * samples.size() + row) * gates_ * width(), width()};
    const Rows<float> gate{hidden_sums(task) + row * gates_ * width(), width()};
    float* const out =
        (layer_.projection ? unprojected(task) : hidden_after(task, step))[sample] + units.begin;
    const auto each = [&](const auto& work) {
      for (int64_t i = 0; i < count; ++i) work(i);
    };
    const auto activate = [&](int64_t index, Unary function, float* to) {
      each([&](int64_t i) { gate[index][i] += x[index][i]; });
      kernels_.map(function, gate[index], count, to);
    };

    if (layer_.cell == Cell::Lstm) {
      for (const int64_t index : {0, 1, 2, 3})
        activate(index, {index == 2 ? Tanh : Sigmoid}, gate[index]);
      const int64_t at = sample * units_ + units.begin;
      float* const cell = hidden_after(task, steps_ + 1).first + at;
      const float* const before = step == 0 ? task.in<float>(2) + at : cell;
      each([&](int64_t i) { cell[i] = gate[1][i] * before[i] + gate[0][i] * gate[2][i]; });
      kernels_.map({Tanh}, cell, count, out);
      each([&](int64_t i) { out[i] *= gate[3][i]; });
    } else if (layer_.cell == Cell::Gru) {
      for (const int64_t index : {0, 1}) activate(index, {Sigmoid}, gate[index]);
      each([&](int64_t i) { gate[2][i] *= gate[0][i]; });
      activate(2, {Tanh}, out);
      const float* const before = hidden_before(task, step)[sample] + units.begin;
      each([&](int64_t i) { out[i] += gate[1][i] * (before[i] - out[i]); });
    } else {
      activate(0, layer_.cell == Cell::RnnTanh ? Unary{Tanh} : Unary{Clamp, 0, INFINITY}, out);
    }
  }

  void project(const Share& share, Range outputs) const {
    const auto& [task, step, samples, units] = share;
    prepare_rows(*layer_.projection, {unprojected(task).first, units_}, samples, task.scratch);
    layer_.projection->multiply(
        {.rows = task.scratch,
         .count = samples.size(),
         .channels = outputs,
         .bias = no_bias_.data(),
         .out = {hidden_after(task, step)[samples.begin] + outputs.begin, outputs_},
         .scratch = panel(task)});
    copy_if_last(share, outputs);
  }

  void copy_if_last(const Share& share, Range outputs) const {
    if (share.step + 1 < steps_) return;
    for (int64_t sample = share.samples.begin; sample < share.samples.end; ++sample) {
      std::copy_n(hidden_after(share.task, share.step)[sample] + outputs.begin, outputs.size(),
                  hidden_after(share.task, steps_)[sample] + outputs.begin);
    }
  }

  RecurrentLayer layer_;
  const Kernels& kernels_;
  int64_t steps_, batch_, gates_, inputs_, units_, outputs_, threads_;
  Split unit_split_, output_split_, sample_split_;
  int64_t stretch_;  // Steps.
  AlignedVector<float> no_bias_;
};

}  // namespace

Job plan_recurrent(const RecurrentLayer& layer, const Kernels& kernels, int64_t steps,
                   int64_t batch, int64_t threads) {
  return Recurrence(layer, kernels, steps, batch, threads).job();
}

}  // namespace qatc::runtime
