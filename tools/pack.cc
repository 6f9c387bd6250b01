#include "compiler/backend/prepared_module.h"
#include "compiler/frontend/prepared.h"
#include "compiler/support/log.h"
#include "passes/precision_assignment.h"
#include "passes/remove_rounding.h"
#include "qatc/compile.h"
#include "tools/output.h"
#include "tools/shared_flags.h"

namespace qatc::tools {
namespace {

class Pack final : public Command {
 public:
  Help help() const override {
    return {"pack", "Join a prepared graph and its state into a prepared or an int8 file", {}};
  }

  void declare(const Flags& flags) override {
    flags.add("GRAPH", graph_, "As `sites` gives it").required();
    flags.add("STATE", state_, "torch.save of {'trained': ..., 'frozen': ..., 'buffers': ...}")
        .required();
    flags.add("-o,--output", output_, ".pt for a prepared module, or .qatc").required();
    flags.add("--qat", qat_, "The graph is for training");
    flags.add("--trained", trained_, "Leave in float what training has not reached");
    flags.add("--samples", samples_,
              "torch.save of {'FIRST SAMPLE': [input, ...], ...}: fit to these, and check on them");
    quantization_.declare(flags);
  }

  void run() const override {
    require_writable(output_);
    std::vector<eval::StateEntry> state;
    for (const frontend::SavedTensors& group : frontend::load_saved_tensors(state_).items) {
      for (const frontend::SavedTensors& entry : group.items) {
        state.push_back({entry.name, entry.tensor.value_or(Tensor()), group.name != "buffers",
                         group.name == "trained"});
      }
    }
    ir::Graph graph = frontend::import_prepared(as_text(read_file(graph_)), state);
    if (trained_) leave_unobserved_in_float(graph);
    if (!samples_.empty() && fit_and_save(graph)) return;
    if (output_.ends_with(".qatc")) return save_int8(lower(fold(std::move(graph))), output_);
    backend::to_prepared_module(graph, std::move(state), qat_).save(output_);
  }

 private:
  /// The user's own module has calibrated, and it may take samples that its graph does not.
  bool fit_and_save(const ir::Graph& calibrated) const try {
    std::vector<measure::Batches::Given> batches;
    for (const frontend::SavedTensors& batch : frontend::load_saved_tensors(samples_).items) {
      auto& [first, inputs] = batches.emplace_back(std::stoll(batch.name));
      for (const auto& [saved, input] : llvm::zip_equal(batch.items, calibrated.inputs()))
        inputs.push_back(saved.tensor.value_or(Tensor()).cast(input->type().dtype));
    }
    Quantizer quantizer(calibrated, {"the calibration data", std::move(batches)});
    const QConfigMapping config = passes::rules_in_use(quantization_.mapping(), calibrated);
    const auto [result, look] = mixed_precision::quantize_and_check(quantizer, config);
    save_int8(result.int8, output_);
    print_for_python(look);
    return true;
  } catch (const Error& error) {
    log_warning(sformat(
        "the int8 model is neither fitted nor checked, since it fails on the calibration data: {}",
        error.what()));
    return false;
  }

  static void leave_unobserved_in_float(ir::Graph& graph) {
    constexpr size_t kNamed = 3;
    const std::vector<std::string> places = passes::remove_unobserved(graph);
    if (places.empty()) return;
    log_warning(sformat(
        "training never reached {}{}, so what reads that stays float. The model may run it in eval "
        "mode alone",
        join(llvm::ArrayRef(places).take_front(kNamed), ", "),
        places.size() > kNamed ? sformat(" and {} more", places.size() - kNamed) : ""));
  }

  std::string graph_, state_, output_, samples_;
  QuantizationFlags quantization_;
  bool qat_ = false;
  bool trained_ = false;
};

}  // namespace

std::unique_ptr<Command> pack_command() { return std::make_unique<Pack>(); }

}  // namespace qatc::tools
