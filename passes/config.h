#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace qatc {

/// How the range of an activation is found.
enum class Observer : unsigned char {
  Default,  ///< Histogram for calibration. In training: moving average, or learned below 8 bits.
  MinMax,   ///< The extremes of all that was seen.
  MovingAverage,  ///< Of the extremes of each batch.
  Percentile,     ///< Calibration only.
  Histogram,      ///< The range with the least squared error. Calibration only.
  Learned,        ///< By gradient descent (LSQ). Training only.
};

/// "min_max", "moving_average", ...
std::string_view name_of(Observer observer);
Observer parse_observer(std::string_view name);

/// Where the scales of a layer's input come from. See docs/transformers.md.
enum class Activations : unsigned char {
  Default,   ///< In calibration at 8 bits, per token for the layers of a transformer; else static.
  Static,    ///< One range for the tensor, found beforehand: for integer-only hardware.
  PerToken,  ///< Each token's own range, found at run time, for every layer that can.
};

/// "default", "static" or "per-token".
std::string_view name_of(Activations activations);
Activations parse_activations(std::string_view name);

/// How a layer is quantized.
struct QConfig {
  int weight_bits = 8;
  int activation_bits = 8;
  Observer observer = Observer::Default;
  double percentile = 99.999;  ///< For Observer::Percentile.
  bool per_channel_weights = true;
  bool pair_safe_weights = true;  ///< See docs/arithmetic.md.
  bool keep_float = false;
  bool power_of_two_scales = false;  ///< So that every requantization is a shift.
  Activations activations = Activations::Default;
  bool symmetric = false;  ///< Activations have their zero point in the middle. See docs/export.md.

  /// Throws Error for a value out of its range.
  void validate() const;
};

/// How much work `quantize` puts into accuracy. See docs/accuracy.md.
enum class Effort : unsigned char {
  Normal,  ///< Calibration, and the steps that are cheap and nearly always help.
  High,    ///< Every step, each checked on held-out samples.
  Low,     ///< Plain calibration: one pass over the data finds the ranges.
};

/// "low", "normal" or "high".
std::string_view name_of(Effort effort);
Effort parse_effort(std::string_view name);

/// A QConfig for every layer: the last rule that matches it, or else the global one.
class QConfigMapping {
 public:
  struct Rule {
    std::string module;  ///< A shell pattern, which also covers what is inside; empty is any.
    std::string op;      ///< "conv2d", "linear", "add", ...; empty is any.
    QConfig config;
  };

  QConfigMapping(const QConfig& global = {}) : global_(global) {}  // NOLINT: meant to be implicit

  QConfigMapping& set_module_name(std::string pattern, const QConfig& config) {
    return add_rule({std::move(pattern), "", config});
  }
  QConfigMapping& set_op(std::string op, const QConfig& config) {
    return add_rule({"", std::move(op), config});
  }
  QConfigMapping& add_rule(Rule rule) {
    rules_.push_back(std::move(rule));
    return *this;
  }

  /// Cuts the model: it gives what the modules of these paths return, and ends there.
  QConfigMapping& set_outputs(std::vector<std::string> modules) {
    outputs_ = std::move(modules);
    return *this;
  }

  /// High effort is for `quantize`, which has the data. Preparing and converting do not.
  QConfigMapping& set_effort(Effort effort) {
    effort_ = effort;
    return *this;
  }

  Effort effort() const { return effort_; }
  const std::vector<std::string>& outputs() const { return outputs_; }
  const QConfig& global() const { return global_; }
  const std::vector<Rule>& rules() const { return rules_; }

 private:
  QConfig global_;
  std::vector<Rule> rules_;
  std::vector<std::string> outputs_;
  Effort effort_ = Effort::Normal;
};

}  // namespace qatc
