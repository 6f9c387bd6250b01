#include "qatc/training/train.h"

#include <xxhash.h>

#include <cmath>
#include <numeric>

#include "compiler/frontend/prepared.h"
#include "compiler/ir/lexer.h"
#include "compiler/support/log.h"
#include "qatc/compile.h"
#include "qatc/measure/accuracy.h"
#include "qatc/progress.h"
#include "qatc/training/augment.h"
#include "qatc/training/learner.h"

namespace qatc::training {
namespace {

// The extra files of a checkpoint.
constexpr const char* kEpochs = "qatc_epochs";
constexpr const char* kRecipe = "qatc_recipe";
constexpr const char* kOrigin = "qatc_origin";
constexpr const char* kOptimizer = "qatc_optimizer";

int64_t fewest_bits(const ir::Graph& graph) {
  int64_t bits = 8;
  for (const ir::Node& node : graph) {
    bits = std::min<int64_t>(bits, node.has(&attrs::Marker::bits)
                                       ? node.get(&attrs::Marker::bits)
                                       : node.get(&attrs::WeightScheme::bits));
  }
  return bits;
}

/// Tells whether a checkpoint comes from this model and data, of which it looks at a few samples.
std::string fingerprint(const eval::ScriptModule& model, const data::Dataset& data) {
  uint64_t hash = data.size();
  const auto mix = [&](std::string_view bytes) {
    hash = XXH3_64bits_withSeed(bytes.data(), bytes.size(), hash);
  };
  mix(model.text_attribute(frontend::kGraphAttribute).value_or(""));
  for (const eval::StateEntry& entry : model.state()) mix(as_text(entry.value));
  const data::Dataset probe = data.subset(16);
  for (int64_t i = 0; i < probe.size(); ++i) {
    const auto [inputs, labels] = probe.batch(i, 1);
    for (const Tensor& input : inputs) mix(as_text(input));
    if (labels) mix(as_text(*labels));
  }
  return sformat("{:016x}", hash);
}

class Trainer {
 public:
  explicit Trainer(const Setup& setup)
      : setup_(setup),
        checkpoint_(checkpoint_path(setup.output)),
        model_(setup.prepare()),
        recipe_(setup.recipe.completed(fewest_bits(frontend::import_prepared(model_)))),
        origin_(fingerprint(model_, setup.data)),
        start_(Switches::of(model_)) {
    if (start_.purpose != Purpose::Training)
      fail("the model was prepared for calibration; prepare it with --qat");
    if (!setup.data.has_labels() && recipe_.distill < 1) {
      fail(
          "{} has no labels. Add an array named 'labels' or a subfolder for each class, or learn "
          "from the "
          "float model alone with --distill 1",
          setup.data.name());
    }
    if (setup.validation && !setup.validation->has_labels())
      fail("{} has no labels to validate with", setup.validation->name());
    // Reads a sample now, so that wrong data is refused before an epoch is spent.
    if (setup.validation) {
      setup.validation->batch(0, 1);
      setup.validation->check_labels(setup.data);
    }
  }

  void run(const std::function<void(const std::string&)>& report) {
    const std::string optimizer = restore();
    Learner learner(model_, recipe_.distill > 0 ? std::optional(float_model()) : std::nullopt,
                    recipe_, setup_.device);
    if (!optimizer.empty()) learner.load_optimizer(optimizer);
    log_info(sformat("training on {} samples with {}", setup_.data.size(), recipe_.describe()));

    while (epochs_done_ < recipe_.epochs) {
      const double loss = run_epoch(learner);
      ++epochs_done_;
      model_.save(checkpoint_, {{kEpochs, std::to_string(epochs_done_)},
                                {kRecipe, recipe_.describe()},
                                {kOrigin, origin_},
                                {kOptimizer, learner.save_optimizer()}});
      const Switches now = Switches::of(model_);
      const bool is_float = epochs_done_ <= recipe_.float_epochs;
      report(sformat("epoch {}/{}  loss {:.4f}  {}{}{}", epochs_done_, recipe_.epochs, loss,
                     validate(is_float), now.bn_frozen ? ", batch norms frozen" : "",
                     now.observer_enabled || is_float ? "" : ", ranges frozen"));
    }
    model_.save(setup_.output);
    std::filesystem::remove(checkpoint_);
  }

 private:
  eval::ScriptModule float_model() const {
    const eval::ScriptModule model = setup_.prepare();
    model.call("disable_fake_quant");
    model.train(false);
    return model;
  }

  /// Takes up the checkpoint, if there is one, and returns its optimizer's state.
  std::string restore() {
    if (!std::filesystem::exists(checkpoint_)) {
      if (setup_.resume)
        log_info(sformat("there is no {} yet, so training starts at the beginning",
                         checkpoint_.string()));
      return "";
    }
    const std::string name = checkpoint_.string();
    if (!setup_.resume)
      fail("{} holds an unfinished run; go on with --resume, or delete it to start again", name);
    frontend::ModelFile file =
        frontend::load_model(checkpoint_, {kEpochs, kRecipe, kOrigin, kOptimizer});
    auto& extra = file.extra_files;
    if (extra[kOrigin] != origin_)
      fail("{} is from another model, settings or data; give those, or delete it", name);
    if (extra[kRecipe] != recipe_.describe())
      fail("{} was trained with\n  {}\nGive those, or delete it", name, extra[kRecipe]);
    epochs_done_ = ir::Lexer::to_number<int64_t>(extra[kEpochs]);
    model_ = file.module;
    log_info(sformat("resuming after epoch {}", epochs_done_));
    return extra[kOptimizer];
  }

  /// The switches follow from how far training has come, so a checkpoint need not store them. What
  /// the user had frozen in a prepared file stays frozen.
  void set_switches(double moment, bool first_rounded_step) const {
    const bool rounds = moment >= static_cast<double>(recipe_.float_epochs);
    const bool needs_data = first_rounded_step && start_.batches == 0;
    const bool observes = needs_data || (rounds && start_.observer_enabled &&
                                         moment < recipe_.freeze_observers_after);
    model_.call(rounds ? "enable_fake_quant" : "disable_fake_quant");
    model_.call(observes ? "enable_observer" : "disable_observer");
    model_.call(start_.bn_frozen || moment >= recipe_.freeze_bn_after ? "freeze_bn_stats"
                                                                      : "update_bn_stats");
  }

  double run_epoch(Learner& learner) const {
    std::seed_seq seeds{recipe_.seed, recipe_.seed >> 32, static_cast<uint64_t>(epochs_done_)};
    std::mt19937_64 random(seeds);
    Learner::seed(random());
    std::vector<int64_t> order(setup_.data.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random);

    // A small last batch would give the batch norms noisy statistics, so the samples are spread
    // evenly instead.
    const int64_t samples = setup_.data.size();
    const int64_t steps =
        std::max<int64_t>(std::min(ceil_div(samples, setup_.data.batch_size()),
                                   setup_.data.batch_size() > 1 ? samples / 2 : samples),
                          1);
    Progress progress(sformat("epoch {}/{}", epochs_done_ + 1, recipe_.epochs), steps);
    model_.train(true);
    double total = 0;
    for (int64_t step = 0; step < steps; ++step) {
      const double moment = static_cast<double>(epochs_done_) +
                            static_cast<double>(step) / static_cast<double>(steps);
      set_switches(moment, epochs_done_ == recipe_.float_epochs && step == 0);
      data::Batch batch = setup_.data.batch(
          {order.begin() + step * samples / steps, order.begin() + (step + 1) * samples / steps});
      augment(batch, recipe_.flip, recipe_.shift, kNoLabel, random);
      const double loss =
          learner.step(batch, recipe_.rate_factor(moment / static_cast<double>(recipe_.epochs)));
      if (!std::isfinite(loss)) {
        fail(
            "the loss or its gradient is not finite at step {} of epoch {}; start again with a "
            "lower --lr.{}",
            step + 1, epochs_done_ + 1,
            epochs_done_ > 0 ? sformat(" {} holds epoch {}", checkpoint_.string(), epochs_done_)
                             : "");
      }
      total += loss;
      progress.advance(1, sformat("loss {:.4f}", total / static_cast<double>(step + 1)));
    }
    set_switches(
        static_cast<double>(epochs_done_ + 1) - (epochs_done_ < recipe_.float_epochs ? 1e-9 : 0),
        false);
    model_.train(false);
    return total / static_cast<double>(steps);
  }

  /// Converts the model and runs it on the runtime, unless it has no ranges yet.
  std::string validate(bool is_float) const {
    const data::Dataset data = setup_.validation.value_or(setup_.data.subset(1000));
    const std::string_view on = setup_.validation ? "" : " on training samples";
    const auto on_libtorch = [](const eval::ScriptModule& model) {
      return Runner(model.copy_to_cpu(), {});
    };
    const Runner model = is_float ? on_libtorch(model_) : Runner(instantiate(convert(model_)), {});
    const std::optional<Runner> reference =
        data.has_labels() ? std::nullopt : std::optional(on_libtorch(float_model()));
    const auto result = measure::evaluate(model, reference ? &*reference : nullptr, data);
    const std::string_view kind = is_float ? "float" : "int8";
    if (!result.accuracy)
      return sformat("{} SQNR {:.1f} dB{}", kind,
                     result.closeness.value_or(measure::Closeness()).sqnr(), on);
    if (result.accuracy->per_pixel())
      return sformat("{} mIoU {:.2f}%{}", kind, result.accuracy->mean_iou(), on);
    return sformat("{} top-1 {:.2f}%{}", kind, result.accuracy->top1(), on);
  }

  const Setup& setup_;
  Path checkpoint_;
  eval::ScriptModule model_;
  Recipe recipe_;
  std::string origin_;
  Switches start_;
  int64_t epochs_done_ = 0;
};

}  // namespace

Path checkpoint_path(const Path& output) {
  return Path(output).replace_extension(".checkpoint.pt");
}

void train(const Setup& setup, const std::function<void(const std::string&)>& report) {
  require_writable(setup.output);
  Trainer(setup).run(report);
}

}  // namespace qatc::training
