#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace qatc {

/// "; did you mean 'X'?" for the candidate nearest to `name`, or nothing if there is none.
std::string suggestion(std::string_view name, const std::vector<std::string>& candidates);

/// Whether the module `path`, or a module that contains it, matches the shell pattern `glob`.
bool module_matches(const std::string& glob, const std::string& path);

/// The shell pattern that means just `path`.
std::string literal_pattern(std::string_view path);

std::string lower_case(std::string_view text);

inline bool is_any_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

}  // namespace qatc
