#include "tools/command_line.h"

#include <sys/prctl.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <filesystem>

#include "compiler/support/log.h"
#include "compiler/support/names.h"
#include "qatc/runtime.h"
#include "runtime/base/error.h"
#include "runtime/base/termination.h"
#include "tools/completion.h"

namespace qatc::tools {
namespace {

constexpr int kBadInput = 1;
constexpr int kBadUsage = 2;
constexpr int kInternalError = 70;

std::string examples(const std::vector<std::string>& lines) {
  return "EXAMPLES:\n  " + join(lines, "\n  ");
}

int complain(int code, std::string_view message) {
  print_error(message);
  return code;
}

int run(int argc, char** argv) {
  CLI::App app("Quantizes an unmodified PyTorch model to int8, and runs it.", "qatc");
  app.require_subcommand(1);
  app.set_version_flag("--version", "qatc " QATC_VERSION);
  app.get_formatter()->enable_footer_formatting(false);
  app.get_formatter()->column_width(34);
  app.footer(examples(
      {"qatc quantize resnet18.pt2 --calib photos/calib --preprocess imagenet -o resnet18.qatc",
       "qatc eval resnet18.qatc --data photos/eval --preprocess imagenet --against resnet18.pt2",
       "qatc quantize --help"}));

  std::vector<std::unique_ptr<Command>> commands;
  for (const auto make : {quantize_command, prepare_command, train_command, convert_command,
                          run_command, eval_command, bench_command, dump_command, opt_command})
    commands.push_back(make());
  commands.push_back(completion_command(app));
  if (argc > 1 && argv[1] == std::string_view("--json-lines")) {
    --argc, ++argv;
    print_json_lines();
    prctl(PR_SET_PDEATHSIG, SIGTERM);  // Nobody would read the answer.
    for (const auto make :
         {settings_command, sites_command, pack_command, unpack_command, split_command})
      commands.push_back(make());
  }
  let_termination_wait();
  bool verbose = false;
  bool quiet = false;
  std::vector<std::string> names;
  for (const auto& command : commands) {
    const Command::Help help = command->help();
    const Flags flags(
        *app.add_subcommand(help.name, help.summary)->footer(examples(help.examples)));
    command->declare(flags);
    flags.add("-v,--verbose", verbose, "Say what each pass does, and what it leaves alone")
        .excludes(flags.add("-q,--quiet", quiet, "No progress and no notes"));
    names.push_back(help.name);
  }

  const std::string first = argc > 1 ? argv[1] : "";
  const auto chosen = std::ranges::find(names, first);
  const std::string see = prints_json_lines() ? ""
                                              : sformat("\nSee `qatc {}--help`.",
                                                        chosen == names.end() ? "" : first + " ");
  try {
    if (first.empty()) throw UsageError("give a command: " + join(names, ", "));
    if (chosen == names.end() && !first.starts_with('-')) {
      throw UsageError(sformat("there is no command '{}'{}", first, suggestion(first, names)));
    }
    app.parse(argc, argv);
    set_verbosity(verbose ? Verbosity::Verbose : (quiet ? Verbosity::Quiet : Verbosity::Normal));
    commands.at(chosen - names.begin())->run();
    // A caller that ignores SIGCHLD gets no exit code.
    if (prints_json_lines()) print("", "done");
    return 0;
  } catch (const CLI::ParseError& error) {
    return error.get_exit_code() == 0 ? app.exit(error) : complain(kBadUsage, error.what() + see);
  } catch (const UsageError& error) {
    return complain(kBadUsage, error.what() + see);
  }
}

}  // namespace

int run_command_line(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const Error& error) {
    return complain(kBadInput, error.what());
  } catch (const std::filesystem::filesystem_error& error) {
    return complain(kBadInput,
                    sformat("cannot use {}: {}", error.path1().string(), error.code().message()));
  } catch (const std::bad_alloc&) {
    return complain(kBadInput, "out of memory; try a smaller --batch-size or smaller images");
  } catch (const std::exception& error) {
    const std::string_view message = error.what();
    return complain(
        kInternalError,
        sformat("internal error; please report it: {}",
                message.substr(0, std::min<size_t>(message.find("\nException raised"), 1200))));
  }
}

}  // namespace qatc::tools
