#pragma once

#include "qatc/mixed_precision/accuracy_bound.h"
#include "tools/output.h"

namespace qatc::tools {

/// --max-drop, and what goes with it.
class BoundFlags {
 public:
  void declare(const Flags& flags);

  /// Checks, before the work starts, that the flags fit together and the config can be written.
  void check(const OutputFlags& output, bool has_validation,
             std::initializer_list<Path> inputs) const;

  /// Nothing, without --max-drop.
  std::optional<mixed_precision::Outcome> search(
      Quantizer& quantizer, const QConfigMapping& config,
      const std::optional<data::Dataset>& validation) const;

  /// Writes the settings that were used, if that is wanted, and says what the search found.
  void write(const OutputFlags& output, const QConfigMapping& given,
             const std::optional<mixed_precision::Outcome>& outcome) const;

 private:
  std::optional<Path> config_path(const OutputFlags& output) const;

  std::optional<double> max_drop_;
  std::string asked_file_;
  std::string config_;
};

}  // namespace qatc::tools
