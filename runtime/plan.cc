#include "runtime/plan.h"

#include <chrono>

#include "runtime/base/float_mode.h"

namespace qatc::runtime {

Plan::Plan(std::span<const Stage> stages, std::span<const Shape> inputs, const Kernels& kernels,
           int threads)
    : stages_(stages),
      kernels_(kernels),
      threads_(threads),
      input_shapes_(inputs.begin(), inputs.end()) {
  choose_rounds();
  make_jobs();
}

void Plan::choose_rounds() {
  constexpr int64_t kCachedBytes = 8 << 20;
  if (!samples_are_apart()) return plan_rounds(1);
  const int64_t batch = input_shapes_[0][0];
  plan_rounds(batch);
  int64_t together = std::min(kCachedBytes / std::max<int64_t>(arena_bytes_, 1), batch);
  while (together > 1 && batch % together != 0) --together;
  if (together > 1) plan_rounds(batch / together);
}

void Plan::make_jobs() {
  for (size_t i = 0; i < stages_.size(); ++i) {
    StagePlan& planned = stage_plans_[i];
    if (planned.make_job) planned.job = at_place(stages_[i].describe(), planned.make_job);
    scratch_bytes_ = std::max(scratch_bytes_, round_up(planned.job.scratch, kCacheLine));
    shared_bytes_ = std::max(shared_bytes_, planned.job.shared);
  }
}

bool Plan::samples_are_apart() const {
  const auto has_the_batch = [&](const Shape& shape) {
    return !shape.empty() && shape[0] > 0 && shape[0] == input_shapes_[0][0];
  };
  const auto keeps_them_apart = [&](const Stage& stage) {
    const Type& type = *stage.type;
    const bool has_samples = type.rank() > 0 && type.shape[0] == kDynamic;
    return stage.home == Stage::Home::Constant ||
           (!stage.mixes_samples && (has_samples || type.dtype == DType::Size));
  };
  return !input_shapes_.empty() && std::ranges::all_of(input_shapes_, has_the_batch) &&
         std::ranges::all_of(stages_, keeps_them_apart);
}

void Plan::plan_rounds(int64_t rounds) {
  rounds_ = rounds;
  stage_plans_.clear();
  output_shapes_.clear();
  places_.assign(stages_.size(), {});
  plan_stages();
  drop_unread_stages();
  place_outputs();
  keep_invariants();
  place_values();
}

void Plan::plan_stages() {
  std::vector<View> views;
  for (size_t i = 0; const Stage& stage : stages_) {
    const Type& type = *stage.type;
    Place& place = places_[i++];
    place.inputs = stage.inputs;
    place.reads = stage.reads;
    at_place(stage.describe(), [&] {
      std::vector<Planned> operands;
      for (const size_t input : stage.inputs) operands.push_back(stage_plans_[input].result);
      if (const auto empty = empty_result(stage, operands)) {
        stage_plans_.push_back({{*empty}});
        views.emplace_back();
      } else if (std::holds_alternative<Mover>(stage.how)) {
        views.push_back(plan_view(stage, operands, views, place));
      } else {
        if (stage.takes_views) look_through_views(operands, views, place);
        stage_plans_.push_back(plan_stage(stage, operands));
        absorb_makers(place);
        if (stage.is_appendix) place_appendix(place);
        require_memory(bytes_of(stage_plans_.size() - 1));
        views.emplace_back();
      }
      const Shape& shape = stage_plans_.back().result.shape;
      if (!type.admits(shape)) fail("it gives {}, not {}", to_string(shape), to_string(type.shape));
    });
    if (stage.home == Stage::Home::Output) {
      Shape& whole = output_shapes_.emplace_back(stage_plans_.back().result.shape);
      if (rounds_ > 1) whole.at(0) *= rounds_;
    }
  }
}

/// Most operators take no empty input. Its result is usually empty too, which leaves nothing to do.
std::optional<Shape> Plan::empty_result(const Stage& stage, std::span<const Planned> inputs) const {
  const auto empty = std::ranges::find_if(
      inputs, [](const Planned& input) { return element_count(input.shape) == 0; });
  if (empty == inputs.end()) return std::nullopt;
  if (stage.operands.empty()) return empty->shape;
  const Op op = stage.instruction->op;
  if (op == Op::SizeOf || op == Op::Aten) return std::nullopt;
  if (Shape shape = shape_by_rule(stage); element_count(shape) == 0) return shape;
  if (op != Op::Cat && op != Op::Put) fail("its input {} is empty", to_string(empty->shape));
  return std::nullopt;
}

Shape Plan::shape_by_rule(const Stage& stage) const {
  std::vector<ops::ShapeQuery::Operand> operands(stage.operands.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    if (const auto from = stage.operands[i])
      operands[i] = {&stage_plans_[*from].result.shape, stage_plans_[*from].result.size};
  }
  const Instruction& instruction = *stage.instruction;
  const Shape shape = ops::definition(instruction.op)
                          .infer_shape({operands, instruction.attributes, instruction.type.shape});
  return instruction.op == Op::Reshape ? reshaped_shape(*operands[0].shape, shape) : shape;
}

StagePlan Plan::plan_stage(const Stage& stage, std::span<const Planned> operands) const {
  if (const auto& planner = std::get<Planner>(stage.how)) return planner(operands, threads_);
  if (stage.home == Stage::Home::Constant) return {{stage.type->shape}};
  Shape shape = input_shapes_[stage.port];
  if (rounds_ > 1) shape[0] /= rounds_;
  return {{shape}};
}

/// Composes a view of a view into one view of the stored value, where the op allows that.
View Plan::plan_view(const Stage& stage, std::span<const Planned> operands,
                     std::span<const View> views, Place& place) {
  const auto& move = std::get<Mover>(stage.how);
  size_t base = stage.inputs[0];
  std::optional<View> view;
  if (std::holds_alternative<Mover>(stages_[base].how)) view = move(views[base], operands);
  if (view) {
    base = places_[base].reads[0];
  } else {
    view = move(View::dense(operands[0].shape, stages_[base].layout), operands);
  }
  QATC_ASSERT(view);
  place.inputs = place.reads = {base};
  StagePlan& planned = stage_plans_.emplace_back(Planned{view->shape()});
  const DType dtype = stage.type->dtype;
  if (element_count(planned.result.shape) == 0) return *view;
  const bool is_dense = view->is_dense(stage.layout);
  place.is_alias = is_dense && stage.home == Stage::Home::Arena;
  place.is_whole_input = is_dense && element_count(planned.result.shape) ==
                                         element_count(stage_plans_[base].result.shape);
  place.offset = view->origin() * size_of(dtype);
  if (!place.is_alias) planned.job = plan_gather(*view, stage.layout, dtype, kernels_, threads_);
  return *view;
}

/// Where an operand is a view whose rows are whole, the stage reads the stored value behind it.
void Plan::look_through_views(std::span<Planned> operands, std::span<const View> views,
                              Place& place) const {
  for (size_t k = 0; size_t& input : place.inputs) {
    Planned& operand = operands[k++];
    if (std::holds_alternative<Mover>(stages_[input].how) && views[input].has_dense_rows()) {
      operand.view = views[input];
      input = places_[input].reads[0];
    } else {
      operand.view = View::dense(operand.shape, Layout::Plain);
    }
  }
  place.reads = place.inputs;
}

/// The stage reads what its first absorbed one would have. Nothing reads those, so they are
/// dropped.
void Plan::absorb_makers(Place& place) {
  StagePlan& planned = stage_plans_.back();
  for (int k = 0; k < planned.absorbed; ++k) {
    const size_t maker = place.inputs[0];
    place.absorbed.insert(place.absorbed.begin(), maker);
    planned.macs += stage_plans_[maker].macs;
    place.inputs[0] = place.reads[0] = places_[maker].inputs[0];
  }
}

void Plan::drop_unread_stages() {
  for (size_t i = stages_.size(); i-- > 0;) {
    places_[i].is_read |= stages_[i].home == Stage::Home::Output;
    if (!places_[i].is_read) {
      stage_plans_[i] = {stage_plans_[i].result};
      places_[i].reads.clear();
    }
    for (const size_t value : places_[i].reads) places_[value].is_read = true;
  }
}

Plan::Loan Plan::acquire_workspace() const {
  std::unique_ptr<Workspace> workspace;
  if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
    workspace = std::move(idle_.back());
    idle_.pop_back();
  }
  if (!workspace) workspace = make_workspace();
  const std::scoped_lock lock(mutex_);
  idle_.reserve(idle_.size() + lent_ + 1);  // So that giving it back cannot fail.
  ++lent_;
  return {workspace.release(), {this}};
}

/// When the last of several callers leaves, their workspaces go too, unless they are small.
void Plan::GiveBack::operator()(Workspace* workspace) const {
  constexpr int64_t kSpareBytes = 16 << 20;
  const std::scoped_lock lock(plan->mutex_);
  auto& idle = plan->idle_;
  idle.emplace_back(workspace);
  if (--plan->lent_ > 0) return;
  while ((std::ssize(idle) - 1) * plan->workspace_bytes() > kSpareBytes) idle.pop_back();
}

std::unique_ptr<Plan::Workspace> Plan::make_workspace() const {
  auto workspace = std::make_unique<Workspace>(allocate_hot(workspace_bytes()));
  workspace->values.resize(stages_.size());
  for (const Place& place : places_)
    workspace->addresses.emplace_back().inputs.resize(place.inputs.size());
  for (size_t i = 0; i < stages_.size(); ++i) {
    if (!places_[i].is_read) continue;
    if (stages_[i].home == Stage::Home::Constant) {
      workspace->values[i] = stages_[i].instruction->attributes.get(&attrs::Constant::value).data();
    } else if (const auto& part = stages_[i].part) {
      workspace->values[i] =
          workspace->memory.get() + places_[part->whole].offset + part->first_channel;
    } else if (has_own_room(i)) {
      workspace->values[i] = workspace->memory.get() + places_[i].offset;
    }
  }
  return workspace;
}

void Plan::run_task(size_t index, Workspace& workspace, int64_t wave, int64_t task,
                    int thread) const {
  const auto& [inputs, output] = workspace.addresses[index];
  std::byte* const scratch = workspace.memory.get() + arena_bytes_;
  try {
    stage_plans_[index].job.run({task, inputs.data(), output, scratch + thread * scratch_bytes_,
                                 wave, scratch + threads_ * scratch_bytes_});
  } catch (const std::exception&) {
    if (!workspace.has_failed.test_and_set()) workspace.failure = std::current_exception();
  }
}

void Plan::run_stage(size_t index, Workspace& workspace, ThreadPool& pool) const {
  const auto update = [&](auto& address, size_t value) {
    if (address != workspace.values[value]) address = workspace.values[value];
  };
  auto& [inputs, output] = workspace.addresses[index];
  for (size_t k = 0; const size_t input : places_[index].inputs) update(inputs[k++], input);
  update(output, index);
  const Job& job = stage_plans_[index].job;
  for (int64_t wave = 0; wave < job.waves; ++wave) {
    pool.run(job.tasks, [this, index, &workspace, wave](int64_t task, int thread) {
      run_task(index, workspace, wave, task, thread);
    });
    if (!workspace.failure) continue;
    workspace.has_failed.clear();
    std::rethrow_exception(std::exchange(workspace.failure, nullptr));
  }
}

void Plan::run(std::span<const Tensor> inputs, std::span<const Tensor> outputs, ThreadPool& pool,
               std::span<Timing> timings) const {
  using Clock = std::chrono::steady_clock;
  const DefaultFloatMode mode;
  const Loan workspace = acquire_workspace();
  for (int64_t round = 0; round < rounds_; ++round) {
    const auto share = [&](const Tensor& whole) {
      return whole.data() + whole.bytes() / rounds_ * round;
    };
    for (size_t i = 0; i < stages_.size(); ++i) {
      const Stage& stage = stages_[i];
      if (stage.home == Stage::Home::Constant) continue;
      if (stage.home == Stage::Home::Input) workspace->values[i] = share(inputs[stage.port]);
      if (const auto port = places_[i].output) workspace->values[i] = share(outputs[*port]);
      if (const Place& place = places_[i]; place.is_alias && place.is_read) {
        workspace->values[i] = workspace->values[place.inputs[0]] + place.offset;
      }
      if (stage_plans_[i].job.tasks == 0 || (runs_once(i) && workspace->has_invariants)) continue;
      const auto start = timings.empty() ? Clock::time_point() : Clock::now();
      try {
        run_stage(i, *workspace, pool);
      } catch (const Error& error) {
        // Of the stages in one job, only the first meets values that can be wrong.
        fail("{}: {}", stages_[absorbed(i).empty() ? i : absorbed(i)[0]].describe(), error.what());
      }
      if (timings.empty()) continue;
      timings[i].seconds += std::chrono::duration<double>(Clock::now() - start).count();
      if (const auto& count = stage_plans_[i].job.sparse_products)
        timings[i].sparse_products = count(workspace->addresses[i].inputs.data());
    }
    workspace->has_invariants = true;
  }
}

}  // namespace qatc::runtime
