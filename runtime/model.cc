#include "runtime/model.h"

#include <list>

#include "runtime/base/float_mode.h"
#include "runtime/base/fork.h"
#include "runtime/cpus.h"
#include "runtime/kernels/isa.h"
#include "runtime/kernels/peak.h"
#include "runtime/plan.h"

namespace qatc::runtime {
namespace {

constexpr int kMaxThreads = 1024;

int thread_count(int asked) {
  if (asked < 0 || asked > kMaxThreads) fail("threads is {}, not from 0 to {}", asked, kMaxThreads);
  return asked ? asked : available_cpus();
}

Program validated(Program program) {
  validate(program);
  return program;
}

/// Room for all packed weights at once, unless Winograd's are many.
int64_t pool_chunk_bytes(const Program& program) {
  int64_t bytes = 0;
  for (const Instruction& instruction : program) {
    if (instruction.op == Op::Constant)
      bytes += instruction.attributes.get(&attrs::Constant::value).bytes();
  }
  return std::min<int64_t>(bytes + bytes / 4, 128 << 20);
}

/// Operators hold on to what they need of the other constants, and let go of packed weights.
void drop_unread_constants(Program& program, std::span<const Stage> stages) {
  std::vector<bool> is_read(program.size());
  for (const Stage& stage : stages) {
    for (const size_t input : stage.reads)
      is_read[stages[input].instruction - program.data()] = true;
  }
  for (size_t i = 0; i < program.size(); ++i) {
    if (program[i].op == Op::Constant && !is_read[i])
      program[i].attributes.erase(&attrs::Constant::value);
  }
}

}  // namespace

class Model::State {
 public:
  State(Program source, const Options& options)
      : program(validated(std::move(source))),
        kernels(select_kernels(options.isa)),
        weights(pool_chunk_bytes(program)),
        stages(schedule(program, options.skipped_rewrites, kernels, options.aten, weights)),
        pool(thread_count(options.threads)),
        max_plans_(options.plans),
        max_plan_bytes_(options.plan_bytes) {
    drop_unread_constants(program, stages);
    if (options.plans < 1) fail("it must keep at least one plan, not {}", options.plans);
    const auto names = output_names(program.back().attributes, program.back().operands.size());
    for (const Stage& stage : stages) {
      const Instruction& instruction = *stage.instruction;
      if (stage.home == Stage::Home::Output)
        outputs.push_back({names[stage.port], instruction.type});
      if (stage.home != Stage::Home::Input) continue;
      inputs.push_back({instruction.attributes.get(&attrs::Input::name), instruction.type});
    }
  }

  Plan make_plan(std::span<const Shape> shapes) const {
    const DefaultFloatMode mode;
    require_count(shapes.size());
    for (size_t i = 0; i < shapes.size(); ++i) {
      if (!inputs[i].type.admits(shapes[i])) {
        fail("the input '{}' has the shape {}, but the model takes {}", inputs[i].name,
             to_string(shapes[i]), to_string(inputs[i].type.shape));
      }
    }
    return {stages, shapes, kernels, pool.threads()};
  }

  /// The plans of the latest few shapes are kept.
  std::shared_ptr<const Plan> plan_for(std::span<const Tensor> tensors) {
    require_count(tensors.size());
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (tensors[i].dtype() != inputs[i].type.dtype) {
        fail("the input '{}' is {}, but the model takes {}", inputs[i].name,
             name_of(tensors[i].dtype()), name_of(inputs[i].type.dtype));
      }
    }
    if (const std::scoped_lock lock(mutex_); bring_forward(tensors)) return plans_.front();
    // Not under the lock: planning may call the host, for an op that has no kernel.
    std::shared_ptr<const Plan> plan(new Plan(make_plan(shapes_of(tensors))));
    const std::scoped_lock lock(mutex_);
    if (!bring_forward(tensors)) plans_.push_front(std::move(plan));
    while (plans_.size() > 1 && (std::ssize(plans_) > max_plans_ || kept_bytes() > max_plan_bytes_))
      plans_.pop_back();
    return plans_.front();
  }

  std::vector<std::string> fused_ops(const Plan& plan, size_t index) const {
    std::vector<std::string> names;
    for (const size_t maker : plan.absorbed(index))
      names.emplace_back(ops::definition(stages[maker].instruction->op).name);
    std::ranges::copy(stages[index].post_ops, std::back_inserter(names));
    return names;
  }

  std::vector<Layer> layers(const Plan& plan, std::span<const Plan::Timing> timings) const {
    std::vector<Layer> layers;
    for (size_t i = 0; i < stages.size(); ++i) {
      const StagePlan& step = plan.stage_plans()[i];
      if (step.job.tasks == 0 || (!timings.empty() && plan.runs_once(i))) continue;
      const auto [seconds, sparse_products] = timings.empty() ? Plan::Timing() : timings[i];
      layers.push_back({stages[i].op, stages[i].instruction->source.module(),
                        sparse_products ? "sparse" : step.job.kernel, step.result.shape,
                        step.macs * plan.rounds(), seconds, step.job.scratch,
                        stages[i].instruction->quantized, fused_ops(plan, i)});
      const auto [kind, count] = sparse_products.value_or(step.job.products);
      if (count > 0 && !timings.empty())
        layers.back().seconds_at_peak = static_cast<double>(count * plan.rounds()) /
                                        (measured_peak(kernels, kind) * pool.threads());
      if (plan.rounds() > 1) layers.back().shape.at(0) *= plan.rounds();
    }
    return layers;
  }

  Program program;
  const Kernels& kernels;
  WeightPool weights;
  const std::vector<Stage> stages;
  ThreadPool pool;
  std::vector<Port> inputs;
  std::vector<Port> outputs;

 private:
  void require_count(size_t count) const {
    if (count == inputs.size()) return;
    fail("the model takes {} inputs ({}), not {}", inputs.size(),
         join(inputs, ", ", [](const Port& port) { return port.name; }), count);
  }

  /// Makes the plan for these shapes the latest, if there is one.
  bool bring_forward(std::span<const Tensor> tensors) {
    const auto found = std::ranges::find_if(plans_, [&](const auto& plan) {
      return std::ranges::equal(plan->input_shapes(), tensors, {}, {}, &Tensor::shape);
    });
    if (found == plans_.end()) return false;
    plans_.splice(plans_.begin(), plans_, found);
    return true;
  }

  int64_t kept_bytes() const {
    int64_t bytes = 0;
    for (const auto& plan : plans_) bytes += plan->workspace_bytes();
    return bytes;
  }

  int max_plans_;
  int64_t max_plan_bytes_;
  ForkSafeMutex mutex_;
  std::list<std::shared_ptr<const Plan>> plans_;
};

Model::Model(Program program, const Options& options) {
  const ForkGate gate;  // The first model fills the runtime's tables.
  const DefaultFloatMode mode;
  state_ = std::make_shared<State>(std::move(program), options);
}

Model Model::load(const Path& path, const Options& options) {
  return Model(load_program(path), options);
}

const std::vector<Port>& Model::inputs() const { return state_->inputs; }
const std::vector<Port>& Model::outputs() const { return state_->outputs; }
std::string_view Model::isa() const { return state_->kernels.isa; }
int Model::threads() const { return state_->pool.threads(); }

std::vector<Shape> Model::output_shapes(std::span<const Tensor> inputs) const {
  const auto plan = state_->plan_for(inputs);
  return {plan->output_shapes().begin(), plan->output_shapes().end()};
}

std::vector<Tensor> Model::allocate_outputs(std::span<const Tensor> inputs) const {
  std::vector<Tensor> outputs;
  for (const Shape& shape : output_shapes(inputs)) {
    outputs.emplace_back(state_->outputs[outputs.size()].type.dtype, shape);
  }
  return outputs;
}

std::vector<Tensor> Model::run(std::span<const Tensor> inputs) const {
  std::vector<Tensor> outputs = allocate_outputs(inputs);
  run(inputs, outputs);
  return outputs;
}

void Model::run(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const {
  const auto plan = state_->plan_for(inputs);
  if (!std::ranges::equal(plan->output_shapes(), outputs, {}, {}, &Tensor::shape) ||
      !std::ranges::equal(
          state_->outputs, outputs, {}, [](const Port& port) { return port.type.dtype; },
          &Tensor::dtype)) {
    fail("the output tensors do not fit the results, whose shapes are {}",
         join(plan->output_shapes(), ", ", [](const Shape& shape) { return to_string(shape); }));
  }
  plan->run(inputs, outputs, state_->pool);
}

std::vector<Layer> Model::layers(std::span<const Shape> inputs) const {
  return state_->layers(state_->make_plan(inputs), {});
}

std::vector<Layer> Model::profile(std::span<const Tensor> inputs) const {
  const auto plan = state_->plan_for(inputs);
  std::vector<Plan::Timing> timings(state_->stages.size());
  plan->run(inputs, allocate_outputs(inputs), state_->pool, timings);
  return state_->layers(*plan, timings);
}

}  // namespace qatc::runtime
