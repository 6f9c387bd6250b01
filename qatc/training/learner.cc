#include "qatc/training/learner.h"

#include <ATen/Context.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/empty.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>

#include <sstream>

#include "compiler/eval/torch_bridge.h"
#include "qatc/measure/accuracy.h"

namespace qatc::training {
namespace {

namespace optim = torch::optim;

/// A learned range is a logarithm, so it has one good rate whatever the weights' is.
constexpr double kRangeRate = 3e-3;
constexpr double kTemperature = 2;

at::Device usable_device(const std::string& name) {
  try {
    const at::Device device(name);
    at::empty({1}, at::TensorOptions(device));
    return device;
  } catch (const std::exception&) {
    fail(
        "this build of LibTorch cannot use the device '{}'. Use --device cpu, or train the file "
        "from "
        "`qatc prepare --qat` in your own PyTorch",
        name);
  }
}

}  // namespace

struct Learner::State {
  struct Group {
    std::unique_ptr<optim::Optimizer> optimizer;
    double rate;
  };

  at::Tensor scores(torch::jit::Module& module, const data::Batch& batch) const {
    std::vector<c10::IValue> inputs;
    inputs.reserve(batch.inputs.size());
    for (const Tensor& input : batch.inputs) inputs.emplace_back(eval::to_torch(input).to(device));
    return eval::leaves(eval::forward(module, std::move(inputs))).at(0);
  }

  at::Tensor label_loss(const at::Tensor& output, const Tensor& given) const {
    const Tensor labels = given.clone();
    std::ranges::replace(labels.values<int64_t>(), kNoLabel, 0);
    measure::require_labels_fit(output.sizes().vec(), labels);
    at::Tensor targets = eval::to_torch(given).to(device);
    if (output.size(1) <= data::kIgnoredLabel)
      targets = targets.masked_fill(targets == data::kIgnoredLabel, kNoLabel);
    return at::cross_entropy_loss(output, targets, {}, at::Reduction::Sum, kNoLabel) /
           targets.ne(kNoLabel).sum().clamp_min(1);
  }

  at::Tensor distillation_loss(const at::Tensor& output, const data::Batch& batch) {
    at::Tensor wanted;
    {
      const at::NoGradGuard no_gradients;
      wanted = (scores(teacher.value(), batch) / kTemperature).log_softmax(1);
    }
    const at::Tensor gap = wanted - (output / kTemperature).log_softmax(1);
    return (wanted.exp() * gap).sum(1).mean() * (kTemperature * kTemperature);
  }

  torch::jit::Module model;
  std::optional<torch::jit::Module> teacher;
  at::Device device;
  double distill;
  std::vector<at::Tensor> parameters;
  std::vector<Group> groups;
};

Learner::Learner(const eval::ScriptModule& model, const std::optional<eval::ScriptModule>& teacher,
                 const Recipe& recipe, const std::string& device)
    : state_(new State{model.get(), std::nullopt, usable_device(device), recipe.distill}) {
  state_->model.to(state_->device);
  if (teacher) state_->teacher.emplace(teacher->get()).to(state_->device);

  std::vector<at::Tensor> weights;
  std::vector<at::Tensor> ranges;
  std::unordered_set<const void*> seen;
  for (const auto& [name, value] : state_->model.named_parameters()) {
    if (!value.requires_grad() || !seen.insert(value.unsafeGetTensorImpl()).second) continue;
    (name.starts_with("qatc.") ? ranges : weights).push_back(value);
    state_->parameters.push_back(value);
  }
  if (weights.empty()) {
    fail(
        "the model has no parameter that takes a gradient; save it without freezing or "
        "requires_grad_(False)");
  }
  const double rate = recipe.learning_rate.value_or(0);
  if (recipe.optimizer == Optimizer::Adam) {
    state_->groups.push_back(
        {std::make_unique<optim::AdamW>(
             weights, optim::AdamWOptions(rate).weight_decay(recipe.weight_decay)),
         rate});
  } else {
    state_->groups.push_back(
        {std::make_unique<optim::SGD>(
             weights, optim::SGDOptions(rate).momentum(0.9).weight_decay(recipe.weight_decay)),
         rate});
  }
  if (!ranges.empty()) {
    state_->groups.push_back(
        {std::make_unique<optim::AdamW>(ranges, optim::AdamWOptions(kRangeRate).weight_decay(0)),
         kRangeRate});
  }
}

Learner::~Learner() = default;

void Learner::seed(uint64_t seed) { at::manual_seed(seed); }

double Learner::step(const data::Batch& batch, double rate_factor) {
  return eval::guarded([&]() -> double {
    const at::Tensor output = state_->scores(state_->model, batch);
    const double share = state_->distill;
    at::Tensor loss = output.new_zeros({});
    if (share < 1 && batch.labels)
      loss = loss + (1 - share) * state_->label_loss(output, *batch.labels);
    if (share > 0) loss = loss + share * state_->distillation_loss(output, batch);

    for (const auto& [optimizer, rate] : state_->groups) optimizer->zero_grad();
    loss.backward();
    at::Tensor total = loss.detach();
    for (const at::Tensor& parameter : state_->parameters) {
      if (parameter.grad().defined()) total = total + parameter.grad().sum();
    }
    if (!std::isfinite(total.item<double>())) return NAN;
    for (const auto& [optimizer, rate] : state_->groups) {
      optimizer->param_groups()[0].options().set_lr(rate * rate_factor);
      optimizer->step();
    }
    return loss.item<double>();
  });
}

std::string Learner::save_optimizer() const {
  torch::serialize::OutputArchive archive;
  for (size_t i = 0; i < state_->groups.size(); ++i) {
    torch::serialize::OutputArchive group(archive.compilation_unit());
    state_->groups[i].optimizer->save(group);
    archive.write(sformat("group{}", i), group);
  }
  std::ostringstream bytes;
  archive.save_to(bytes);
  return std::move(bytes).str();
}

void Learner::load_optimizer(const std::string& bytes) {
  eval::guarded([&] {
    torch::serialize::InputArchive archive;
    archive.load_from(bytes.data(), bytes.size(), state_->device);
    for (size_t i = 0; i < state_->groups.size(); ++i) {
      torch::serialize::InputArchive group;
      archive.read(sformat("group{}", i), group);
      state_->groups[i].optimizer->load(group);
    }
  });
}

}  // namespace qatc::training
