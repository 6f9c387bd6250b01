#include "runtime/schedule/schedule.h"

#include "runtime/schedule/rewrites.h"

namespace qatc::runtime {
namespace {

class Scheduler {
 public:
  Scheduler(const Draft& draft, const Kernels& kernels, const AtenHook* hook, WeightPool& pool)
      : draft_(draft),
        program_(draft.program()),
        around_{std::vector(program_.size(), Layout::Plain),
                std::vector<bool>(program_.size()),
                std::vector<bool>(program_.size()),
                std::vector<bool>(program_.size()),
                kernels,
                hook,
                pool} {}

  std::vector<Stage> run() && {
    find_uses();
    for (int32_t value = 0; value < std::ssize(program_); ++value) {
      if (const Chain* chain = draft_.chain_of(value))
        at_place(program_[chain->head()].describe(), [&] { add(*chain); });
    }
    place_parts();
    return std::move(stages_);
  }

 private:
  void find_uses() {
    for (const Instruction& instruction : program_) {
      for (const int32_t operand : instruction.operands) {
        if (operand == kNoOperand) continue;
        if (ops::definition(instruction.op).takes_images) around_.feeds_images[operand] = true;
        if (instruction.op == Op::Output) around_.is_output[operand] = true;
      }
    }
  }

  void add(const Chain& chain) {
    const int32_t value = chain.result();
    const Instruction& instruction = program_[chain.head()];
    if (instruction.op == Op::Output) return add_outputs(value);

    Stage stage{&instruction, &program_[value].type, instruction.name()};
    Binder::Storage storage = nullptr;
    if (instruction.op == Op::Input) {
      if (instruction.type.dtype == DType::Size) fail("an input must be a tensor");
      stage.home = Stage::Home::Input;
      stage.port = inputs_++;
    } else if (instruction.op == Op::Constant) {
      stage.home = Stage::Home::Constant;
    } else {
      storage = bind(chain, stage);
    }
    append(value, around_.layouts[value], std::move(stage));
    if (!storage) return;
    Stage found = conversion(value, Layout::Plain);
    found.how =
        Mover([=](const View& view, std::span<const Planned>) { return storage(view.shape()); });
    append(value, Layout::Plain, std::move(found));
  }

  Binder::Storage bind(const Chain& chain, Stage& stage) {
    Binder binder(program_, chain, around_);
    stage.how = bind_operator(binder);
    stage.mixes_samples = binder.mixes_samples();
    stage.takes_views = binder.takes_views();
    stage.is_appendix = chain.is_appendix;
    around_.layouts[chain.result()] = binder.result_layout();
    around_.is_part[chain.result()] = chain.part.has_value();
    for (const int32_t value : binder.instruction().operands) {
      stage.operands.push_back(value == kNoOperand
                                   ? std::nullopt
                                   : std::optional(stage_of(value, around_.layouts[value])));
    }
    for (const auto& [value, layout] : binder.reads()) {
      stage.inputs.push_back(stage_of(value, layout.value_or(around_.layouts[value])));
      if (layout) stage.reads.push_back(stage.inputs.back());
    }
    for (const Instruction* next : binder.post_ops())
      stage.post_ops.emplace_back(ops::definition(next->op).name);
    if (chain.part) stage.post_ops.emplace_back(ops::definition(Op::Cat).name);
    return binder.storage();
  }

  void place_parts() {
    for (int32_t value = 0; value < std::ssize(program_); ++value) {
      const Chain* chain = draft_.chain_of(value);
      if (!chain || !chain->part) continue;
      stages_[stage_of_.at({value, Layout::ChannelsLast})].part = {
          stage_of_.at({chain->part->whole, Layout::ChannelsLast}), chain->part->first_channel};
    }
  }

  void add_outputs(int32_t index) {
    if (index + 1 != std::ssize(program_)) fail("it is not the last instruction");
    for (size_t port = 0; const int32_t value : program_[index].operands) {
      if (value == kNoOperand || program_[value].type.dtype == DType::Size ||
          program_[value].type.is_per_token()) {
        fail("an output must be a tensor");
      }
      Stage stage = conversion(value, Layout::Plain);
      stage.op = "output";
      stage.home = Stage::Home::Output;
      stage.port = port++;
      stages_.push_back(std::move(stage));
    }
  }

  Stage conversion(int32_t value, Layout to) const {
    const size_t source = stage_of_.at({value, around_.layouts[value]});
    return {.instruction = &program_[value],
            .type = &program_[value].type,
            .op = "layout",
            .layout = to,
            .how = Mover([](const View& view, std::span<const Planned>) { return view; }),
            .inputs = {source},
            .reads = {source}};
  }

  size_t stage_of(int32_t value, Layout layout) {
    const auto found = stage_of_.find({value, layout});
    return found != stage_of_.end() ? found->second
                                    : append(value, layout, conversion(value, layout));
  }

  size_t append(int32_t value, Layout layout, Stage stage) {
    stage.layout = layout;
    stages_.push_back(std::move(stage));
    return stage_of_[{value, layout}] = stages_.size() - 1;
  }

  const Draft& draft_;
  const Program& program_;
  Binder::Surroundings around_;
  std::map<std::pair<int32_t, Layout>, size_t> stage_of_;
  std::vector<Stage> stages_;
  size_t inputs_ = 0;
};

}  // namespace

std::vector<Stage> schedule(const Program& program, std::span<const std::string> skipped,
                            const Kernels& kernels, const AtenHook* hook, WeightPool& pool) {
  std::vector<Rewrite> rewrites(std::begin(kRewrites), std::end(kRewrites));
  for (const std::string& name : skipped) {
    if (!std::erase_if(rewrites, [&](const Rewrite& each) { return each.name == name; }))
      fail("there is no rewrite '{}' to skip", name);
  }
  Draft draft(program);
  // After a change, the earlier rewrites go first again: an add may have an activation behind it.
  while (std::ranges::any_of(rewrites, [&](const Rewrite& each) { return each.apply(draft); })) {
  }
  return Scheduler(draft, kernels, hook, pool).run();
}

}  // namespace qatc::runtime
