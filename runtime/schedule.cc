#include "runtime/schedule.h"

namespace qatc::runtime {
namespace {

class Scheduler {
 public:
  Scheduler(const Program& program, const Kernels& kernels, const AtenHook* hook)
      : program_(program),
        around_{std::vector(program.size(), Layout::Plain), std::vector<bool>(program.size()),
                kernels, hook},

        fused_conv_(program.size(), kNoOperand),
        is_fused_(program.size()) {}

  std::vector<Stage> run() && {
    find_residual_adds();
    find_images();
    for (int32_t index = 0; index < std::ssize(program_); ++index) {
      const Instruction& instruction = program_[index];
      at_place(describe(instruction.source, instruction.op), [&] { add(index); });
    }
    return std::move(stages_);
  }

 private:
  /// A quantized add joins the later of its operands that is a convolution with no other user.
  void find_residual_adds() {
    std::vector<int> uses(program_.size());
    for (const Instruction& instruction : program_) {
      for (const int32_t operand : instruction.operands) {
        if (operand != kNoOperand) ++uses[operand];
      }
    }
    for (size_t index = 0; index < program_.size(); ++index) {
      const auto& operands = program_[index].operands;
      if (program_[index].op != "quantized::add" || operands.size() != 2) continue;
      if (std::ranges::min(operands) == kNoOperand || program_[index].type.rank() != 4) continue;
      for (const int32_t operand : operands) {
        const Instruction& conv = program_[operand];
        // The depthwise kernel has no such epilogue, and is worth more than the fusion.
        if (conv.op == "quantized::conv2d" && uses[operand] == 1 && conv.type.rank() == 4 &&
            conv.attributes.get_or<int64_t>("groups", 1) == 1) {
          fused_conv_[index] = std::max(fused_conv_[index], operand);
        }
      }
      if (fused_conv_[index] != kNoOperand) is_fused_[fused_conv_[index]] = true;
    }
  }

  void find_images() {
    for (const Instruction& instruction : program_) {
      for (const int32_t operand : instruction.operands) {
        if (operand != kNoOperand && takes_images(instruction.op))
          around_.feeds_images[operand] = true;
      }
    }
  }

  void add(int32_t index) {
    const Instruction& instruction = program_[index];
    if (is_fused_[index]) return;  // It runs in the place of its add.
    if (instruction.op == "output") return add_outputs(index);

    Stage stage{&instruction, instruction.op};
    if (instruction.op == "input") {
      if (instruction.type.dtype == DType::Size) fail("an input must be a tensor");
      stage.home = Stage::Home::Input;
      stage.port = inputs_++;
    } else if (instruction.op == "constant") {
      stage.home = Stage::Home::Constant;
    } else {
      const bool fused = fused_conv_[index] != kNoOperand;
      Binder binder(program_, fused ? fused_conv_[index] : index, fused ? &instruction : nullptr,
                    around_);
      stage = {&binder.instruction(), binder.instruction().op};
      stage.how = bind_operator(binder);
      stage.mixes_samples = binder.mixes_samples();
      around_.layouts[index] = binder.result_layout();
      for (const auto& [value, layout] : binder.reads()) {
        stage.inputs.push_back(stage_of(value, layout.value_or(around_.layouts[value])));
        if (layout) stage.reads.push_back(stage.inputs.back());
      }
    }
    append(index, around_.layouts[index], std::move(stage));
  }

  void add_outputs(int32_t index) {
    if (index + 1 != std::ssize(program_)) fail("it is not the last instruction");
    for (size_t port = 0; const int32_t value : program_[index].operands) {
      if (value == kNoOperand || program_[value].type.dtype == DType::Size) {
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

  const Program& program_;
  Binder::Surroundings around_;
  std::vector<int32_t> fused_conv_;
  std::vector<bool> is_fused_;
  std::map<std::pair<int32_t, Layout>, size_t> stage_of_;
  std::vector<Stage> stages_;
  size_t inputs_ = 0;
};

}  // namespace

std::vector<Stage> schedule(const Program& program, const Kernels& kernels, const AtenHook* hook) {
  return Scheduler(program, kernels, hook).run();
}

}  // namespace qatc::runtime
