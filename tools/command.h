#pragma once

#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "tools/print.h"

namespace CLI {
class App;
class Option;
}  // namespace CLI

namespace qatc::tools {

/// A wrong command line, as against a wrong file: the exit code is 2.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// One flag or argument, to be refined by chaining.
class Flag {
 public:
  explicit Flag(CLI::Option* option) : option_(option) {}

  Flag required() const;
  Flag value_name(const std::string& name) const;
  Flag within(double least, double most) const;
  Flag one_of(const std::vector<std::string>& choices) const;
  Flag excludes(Flag other) const;

  /// Values apart by commas, from `least` to `most` of them.
  Flag list(int least, int most) const;

 private:
  CLI::Option* option_;
};

/// The flags of a subcommand. It is a narrow door to CLI11, whose headers would otherwise add ten
/// seconds to the build of every subcommand.
class Flags {
 public:
  explicit Flags(CLI::App& app, std::string group = "OPTIONS")
      : app_(app), group_(std::move(group)) {}

  /// The same flags under another heading of --help.
  Flags group(std::string heading) const { return Flags(app_, std::move(heading)); }

  /// A name without dashes is a positional argument. A bool takes no value.
  template <class T>
  Flag add(const std::string& names, T& value, const std::string& help) const;

 private:
  CLI::App& app_;
  std::string group_;
};

class Command {
 public:
  struct Help {
    std::string name;
    std::string summary;
    std::vector<std::string> examples;
  };

  virtual ~Command() = default;

  virtual Help help() const = 0;
  virtual void declare(const Flags& flags) = 0;
  virtual void run() const = 0;
};

std::unique_ptr<Command> quantize_command();
std::unique_ptr<Command> prepare_command();
std::unique_ptr<Command> train_command();
std::unique_ptr<Command> convert_command();
std::unique_ptr<Command> run_command();
std::unique_ptr<Command> eval_command();
std::unique_ptr<Command> bench_command();
std::unique_ptr<Command> dump_command();
std::unique_ptr<Command> opt_command();

// For the Python package alone, under --json-lines.
std::unique_ptr<Command> settings_command();
std::unique_ptr<Command> sites_command();
std::unique_ptr<Command> pack_command();
std::unique_ptr<Command> unpack_command();
std::unique_ptr<Command> split_command();

}  // namespace qatc::tools
