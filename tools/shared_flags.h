// Flags that several subcommands have.
#pragma once

#include "passes/config.h"
#include "qatc/data/preprocess.h"
#include "qatc/runner.h"
#include "tools/command.h"

namespace qatc::tools {

class QuantizationFlags {
 public:
  void declare(const Flags& flags);
  /// `activations` holds where neither a flag nor the file chooses.
  QConfigMapping mapping(Activations activations = Activations::Default) const;
  const std::string& config_file() const { return config_; }
  bool any_given() const { return *this != QuantizationFlags(); }
  bool operator==(const QuantizationFlags&) const = default;

 private:
  int64_t weight_bits_ = 0;
  int64_t activation_bits_ = 0;
  std::string activations_;
  std::string observer_;
  bool per_tensor_ = false;
  bool power_of_two_ = false;
  bool symmetric_ = false;
  std::string config_;
  std::vector<std::string> keep_float_;
  std::vector<std::string> outputs_;
};

class ImageFlags {
 public:
  void declare(const Flags& flags);
  data::Preprocess preprocess() const;

 private:
  std::string preset_;
  data::Preprocess given_;
};

class EngineFlags {
 public:
  void declare(const Flags& flags);

  runtime::Options options() const { return {static_cast<int>(threads_), isa_}; }

  /// `is_subject` is false for a model that is only compared with, which --isa need not apply to.
  Runner open(const Path& model, bool is_subject = true) const;

 private:
  int64_t threads_ = 0;
  std::string isa_;
};

class ShapeFlags {
 public:
  Flag declare(const Flags& flags);

  /// Zeros of the given shapes, or else of those that the model's file knows.
  frontend::Example example(std::vector<data::InputSpec> specs) const;

 private:
  std::vector<std::string> shapes_;
};

class BatchFlag {
 public:
  void declare(const Flags& flags);

  std::optional<int64_t> size() const {
    if (as_saved_) return data::kAsSaved;
    return given_ ? std::optional(given_) : std::nullopt;
  }

 private:
  int64_t given_ = 0;
  bool as_saved_ = false;
};

/// Checks that `output` can be written, has the extension, and is none of the `inputs`.
void check_output(const Path& output, std::string_view extension,
                  std::initializer_list<Path> inputs);

}  // namespace qatc::tools
