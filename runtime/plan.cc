#include "runtime/plan.h"

#include <chrono>

#include "runtime/arena.h"

namespace qatc::runtime {

Plan::Plan(std::span<const Stage> stages, std::span<const Shape> inputs, int threads)
    : stages_(stages), threads_(threads), input_shapes_(inputs.begin(), inputs.end()) {
  plan_steps();
  place_values();
}

void Plan::plan_steps() {
  for (const Stage& stage : stages_) {
    const Type& type = stage.instruction->type;
    if (!stage.planner) {
      const bool is_input = stage.home == Stage::Home::Input;
      steps_.push_back({{is_input ? input_shapes_[stage.port] : type.shape}});
      continue;
    }
    at_place(describe(stage.instruction->source, stage.op), [&] {
      std::vector<Planned> operands;
      for (const size_t input : stage.inputs) {
        operands.push_back(steps_[input].result);
        if (element_count(operands.back().shape) == 0 && stage.op != "aten") {
          fail("its input {} is empty", to_string(operands.back().shape));
        }
      }
      steps_.push_back(stage.planner(operands, threads_));
      const Shape& shape = steps_.back().result.shape;
      if (!type.admits(shape)) fail("it gives {}, not {}", to_string(shape), to_string(type.shape));
    });
    if (stage.home == Stage::Home::Output) output_shapes_.push_back(steps_.back().result.shape);
    scratch_bytes_ = std::max(scratch_bytes_, round_up(steps_.back().job.scratch, kCacheLine));
  }
}

void Plan::place_values() {
  std::vector<std::vector<size_t>> dying(stages_.size());
  std::vector<size_t> last_read(stages_.size());
  for (size_t i = 0; i < stages_.size(); ++i) {
    last_read[i] = i;
    for (const size_t value : stages_[i].reads) last_read[value] = i;
  }
  ArenaLayout arena;
  offsets_.resize(stages_.size());
  for (size_t i = 0; i < stages_.size(); ++i) {
    if (stages_[i].home == Stage::Home::Arena) {
      const DType dtype = stages_[i].instruction->type.dtype;
      offsets_[i] = arena.take(element_count(steps_[i].result.shape) * size_of(dtype));
      dying[last_read[i]].push_back(i);
    }
    for (const size_t value : dying[i]) arena.release(offsets_[value]);
  }
  arena_bytes_ = arena.bytes();
}

std::unique_ptr<Plan::Workspace> Plan::acquire_workspace() const {
  if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
    auto workspace = std::move(idle_.back());
    idle_.pop_back();
    return workspace;
  }
  auto workspace = std::make_unique<Workspace>(allocate(arena_bytes_ + threads_ * scratch_bytes_));
  for (size_t i = 0; const Stage& stage : stages_) {
    const bool is_constant = stage.home == Stage::Home::Constant;
    workspace->values.push_back(is_constant
                                    ? stage.instruction->attributes.get<Tensor>("value").data()
                                    : workspace->memory.get() + offsets_[i]);
    workspace->operands.resize(std::max(workspace->operands.size(), stage.inputs.size()));
    ++i;
  }
  return workspace;
}

void Plan::run(std::span<const Tensor> inputs, std::span<const Tensor> outputs, ThreadPool& pool,
               std::span<double> seconds) const {
  using Clock = std::chrono::steady_clock;
  auto workspace = acquire_workspace();
  auto& [memory, values, operands] = *workspace;
  std::byte* const scratch = memory.get() + arena_bytes_;

  for (size_t i = 0; i < stages_.size(); ++i) {
    const Stage& stage = stages_[i];
    const Job& job = steps_[i].job;
    if (stage.home == Stage::Home::Input) values[i] = inputs[stage.port].data();
    if (stage.home == Stage::Home::Output) values[i] = outputs[stage.port].data();
    if (job.tasks == 0) continue;

    for (size_t k = 0; k < stage.inputs.size(); ++k) operands[k] = values[stage.inputs[k]];
    const Task shared{0, operands.data(), values[i], scratch};
    const auto start = seconds.empty() ? Clock::time_point() : Clock::now();
    pool.run(job.tasks, [&](int64_t index, int thread) {
      job.run({index, shared.inputs, shared.output, shared.scratch + thread * scratch_bytes_});
    });
    if (!seconds.empty()) seconds[i] = std::chrono::duration<double>(Clock::now() - start).count();
  }
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(workspace));
}

}  // namespace qatc::runtime
