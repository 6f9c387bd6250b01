#pragma once

#include "qatc/data/dataset.h"
#include "qatc/mixed_precision/last_look.h"
#include "tools/command.h"

namespace qatc::tools {

/// A converted model, and what else the command has that a report can use.
struct Conversion {
  Path model;
  const ir::Graph& int8;
  const ir::Graph* original = nullptr;  ///< These two are as in Quantized.
  const tuning::Tuned* tuned = nullptr;
  const measure::Batches* batches = nullptr;  ///< To rank the layers on.
  std::optional<mixed_precision::LastLook> look;
  std::optional<int64_t> calibration_samples;
  std::optional<data::Dataset> validation;
};

/// Gives the figures to the Python package, if that is the caller.
void print_for_python(const mixed_precision::LastLook& look);

/// Where a converted graph goes, and what is said about it.
class OutputFlags {
 public:
  void declare(const Flags& flags);

  const std::string& output() const { return output_; }
  const std::string& report() const { return report_; }

  /// Checks, before the work starts, that the results can be written, and replace no input.
  void check(std::initializer_list<Path> inputs) const;

  void write(const Conversion& conversion) const;

 private:
  bool wants_page() const { return report_.ends_with(".html"); }

  std::string output_;
  std::string report_;
  bool standalone_ = false;
  bool dynamic_size_ = false;
};

}  // namespace qatc::tools
