#include "runtime/plan.h"

#include <chrono>

#include "runtime/arena.h"

namespace qatc::runtime {

Plan::Plan(std::span<const Stage> stages, std::span<const Shape> inputs, int threads)
    : stages_(stages), threads_(threads), input_shapes_(inputs.begin(), inputs.end()) {
  constexpr int64_t kCachedBytes = 8 << 20;
  if (!samples_are_apart()) {
    plan_rounds(1);
    return;
  }
  const int64_t batch = input_shapes_[0][0];
  plan_rounds(batch);
  int64_t together = std::min(kCachedBytes / std::max<int64_t>(arena_bytes_, 1), batch);
  while (together > 1 && batch % together != 0) --together;
  if (together > 1) plan_rounds(batch / together);
}

bool Plan::samples_are_apart() const {
  const auto has_the_batch = [&](const Shape& shape) {
    return !shape.empty() && shape[0] == input_shapes_[0][0];
  };
  const auto is_constant = [&](size_t value) {
    return stages_[value].home == Stage::Home::Constant;
  };
  const auto keeps_them_apart = [&](const Stage& stage) {
    const Shape& declared = stage.instruction->type.shape;
    return stage.home == Stage::Home::Constant ||
           (!stage.mixes_samples && std::ranges::none_of(stage.reads, is_constant) &&
            (declared.empty() || declared[0] == kDynamic));
  };
  return !input_shapes_.empty() && std::ranges::all_of(input_shapes_, has_the_batch) &&
         std::ranges::all_of(stages_, keeps_them_apart);
}

void Plan::plan_rounds(int64_t rounds) {
  rounds_ = rounds;
  steps_.clear();
  output_shapes_.clear();
  scratch_bytes_ = 0;
  plan_steps();
  place_values();
}

void Plan::plan_steps() {
  for (const Stage& stage : stages_) {
    const Type& type = stage.instruction->type;
    if (!stage.planner) {
      const bool is_input = stage.home == Stage::Home::Input;
      steps_.push_back({{is_input ? input_shapes_[stage.port] : type.shape}});
      if (is_input && rounds_ > 1) steps_.back().result.shape[0] /= rounds_;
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
    if (stage.home == Stage::Home::Output) {
      Shape& whole = output_shapes_.emplace_back(steps_.back().result.shape);
      if (rounds_ > 1) whole.at(0) *= rounds_;
    }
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

void Plan::run_stage(size_t index, Workspace& workspace, ThreadPool& pool) const {
  const Job& job = steps_[index].job;
  for (size_t k = 0; const size_t input : stages_[index].inputs)
    workspace.operands[k++] = workspace.values[input];
  const Task shared{0, workspace.operands.data(), workspace.values[index],
                    workspace.memory.get() + arena_bytes_};
  pool.run(job.tasks, [&](int64_t task, int thread) {
    job.run({task, shared.inputs, shared.output, shared.scratch + thread * scratch_bytes_});
  });
}

void Plan::run(std::span<const Tensor> inputs, std::span<const Tensor> outputs, ThreadPool& pool,
               std::span<double> seconds) const {
  using Clock = std::chrono::steady_clock;
  auto workspace = acquire_workspace();
  for (int64_t round = 0; round < rounds_; ++round) {
    const auto share = [&](const Tensor& whole) {
      return whole.data() + whole.bytes() / rounds_ * round;
    };
    for (size_t i = 0; i < stages_.size(); ++i) {
      const Stage& stage = stages_[i];
      if (stage.home == Stage::Home::Input) workspace->values[i] = share(inputs[stage.port]);
      if (stage.home == Stage::Home::Output) workspace->values[i] = share(outputs[stage.port]);
      if (steps_[i].job.tasks == 0) continue;
      const auto start = seconds.empty() ? Clock::time_point() : Clock::now();
      run_stage(i, *workspace, pool);
      if (!seconds.empty())
        seconds[i] += std::chrono::duration<double>(Clock::now() - start).count();
    }
  }
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(workspace));
}

}  // namespace qatc::runtime
