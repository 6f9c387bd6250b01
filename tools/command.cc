#include "tools/command.h"

#include <CLI/CLI.hpp>

#include "runtime/base/error.h"

namespace qatc::tools {

Flag Flag::required() const { return Flag(option_->required()); }
Flag Flag::value_name(const std::string& name) const { return Flag(option_->type_name(name)); }
Flag Flag::excludes(Flag other) const { return Flag(option_->excludes(other.option_)); }

Flag Flag::within(double least, double most) const {
  return Flag(option_->check([=](const std::string& text) {
    double value = 0;
    const bool fits = CLI::detail::lexical_cast(text, value) && value >= least && value <= most;
    return fits ? "" : sformat("'{}' is no number from {:g} to {:g}", text, least, most);
  }));
}

Flag Flag::one_of(const std::vector<std::string>& choices) const {
  option_->type_name(choices.size() <= 4 ? join(choices, "|") : "NAME");
  const auto check = [=](const std::string& text) {
    const bool known = std::ranges::find(choices, text) != choices.end();
    return known ? "" : sformat("'{}' is none of {}", text, join(choices, ", "));
  };
  return Flag(option_->check(check, "", join(choices, " ")));  // Shell completion reads the name.
}

Flag Flag::list(int least, int most) const {
  return Flag(option_->delimiter(',')
                  ->expected(least, most)
                  ->multi_option_policy(CLI::MultiOptionPolicy::Throw));
}

template <class T>
Flag Flags::add(const std::string& names, T& value, const std::string& help) const {
  if constexpr (std::is_same_v<T, bool>) {
    return Flag(app_.add_flag(names, value, help)->group(group_));
  } else {
    CLI::Option* option = app_.add_option(names, value, help)->allow_extra_args(false);
    if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string>) {
      if (value != T()) option->capture_default_str();
    }
    return Flag(names.starts_with('-') ? option->group(group_) : option->type_name(""));
  }
}

#define QATC_FLAG_TYPE(...) \
  template Flag Flags::add(const std::string&, __VA_ARGS__&, const std::string&) const
QATC_FLAG_TYPE(bool);
QATC_FLAG_TYPE(int64_t);
QATC_FLAG_TYPE(double);
QATC_FLAG_TYPE(std::string);
QATC_FLAG_TYPE(std::optional<double>);
QATC_FLAG_TYPE(std::vector<int64_t>);
QATC_FLAG_TYPE(std::vector<double>);
QATC_FLAG_TYPE(std::vector<std::string>);

}  // namespace qatc::tools
