#include "tools/completion.h"

#include <CLI/CLI.hpp>

#include "runtime/base/error.h"

namespace qatc::tools {
namespace {

/// The words that Flag::one_of allows, with spaces between them.
std::string choices_of(const CLI::Option& option) {
  // CLI11 has no way to ask a const option for a validator, or whether it has one.
  try {
    return const_cast<CLI::Option&>(option).get_validator(0)->get_name();
  } catch (const CLI::OptionNotFound&) {
    return "";
  }
}

std::string bash_script(const CLI::App& app) {
  std::string commands;
  std::string cases;
  for (const CLI::App* command : app.get_subcommands({})) {
    std::string flags;
    for (const CLI::Option* option : command->get_options()) {
      for (const std::string& name : option->get_lnames()) {
        flags += " --" + name;
        if (option->get_expected_max() == 0) continue;
        cases += sformat("    '{} --{}') words='{}' ;;\n", command->get_name(), name,
                         choices_of(*option));
      }
    }
    commands += command->get_name() + " ";
    cases += sformat("    '{} '*) [[ $word == -* ]] && words='{}' ;;\n", command->get_name(),
                     flags.substr(1));
  }
  return sformat(R"(_qatc() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} words=
  case "${{COMP_WORDS[1]}} ${{COMP_WORDS[COMP_CWORD - 1]}}" in
{}  esac
  ((COMP_CWORD == 1)) && words='{}--help --version'
  COMPREPLY=($(compgen -W "$words" -- "$word"))
}}
complete -o default -F _qatc qatc
)",
                 cases, commands);
}

std::string fish_script(const CLI::App& app) {
  std::string script;
  for (const CLI::App* command : app.get_subcommands({})) {
    script += sformat("complete -c qatc -n __fish_use_subcommand -f -a {} -d \"{}\"\n",
                      command->get_name(), command->get_description());
    for (const CLI::Option* option : command->get_options()) {
      const std::string choices = choices_of(*option);
      const std::string value = option->get_expected_max() == 0
                                    ? ""
                                    : (choices.empty() ? " -r" : sformat(" -x -a '{}'", choices));
      for (const std::string& name : option->get_lnames()) {
        script += sformat("complete -c qatc -n '__fish_seen_subcommand_from {}' -l {}{}\n",
                          command->get_name(), name, value);
      }
    }
  }
  return script;
}

class Completion final : public Command {
 public:
  explicit Completion(const CLI::App& app) : app_(app) {}

  Help help() const override {
    return {"completion",
            "Print a script that completes qatc's words in a shell",
            {"source <(qatc completion bash)", "qatc completion fish | source"}};
  }

  void declare(const Flags& flags) override {
    flags.add("SHELL", shell_, "").one_of({"bash", "zsh", "fish"}).required();
  }

  void run() const override {
    if (shell_ == "zsh")
      print("autoload -U +X compinit bashcompinit && compinit && bashcompinit\n");
    print(shell_ == "fish" ? fish_script(app_) : bash_script(app_));
  }

 private:
  const CLI::App& app_;
  std::string shell_;
};

}  // namespace

std::unique_ptr<Command> completion_command(const CLI::App& app) {
  return std::make_unique<Completion>(app);
}

}  // namespace qatc::tools
