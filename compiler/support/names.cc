#include "compiler/support/names.h"

#include <fnmatch.h>
#include <llvm/ADT/StringRef.h>

#include "runtime/base/error.h"

namespace qatc {

std::string suggestion(std::string_view name, const std::vector<std::string>& candidates) {
  const auto nearest = std::ranges::min_element(candidates, {}, [&](const std::string& candidate) {
    return llvm::StringRef(name).edit_distance_insensitive(candidate);
  });
  return nearest == candidates.end() ? "" : sformat("; did you mean '{}'?", *nearest);
}

bool module_matches(const std::string& glob, const std::string& path) {
  return fnmatch(glob.c_str(), path.c_str(), 0) == 0 ||
         fnmatch((glob + ".*").c_str(), path.c_str(), 0) == 0;
}

std::string literal_pattern(std::string_view path) {
  std::string pattern;
  for (const char c : path) {
    if (llvm::StringRef("*?[\\").contains(c)) pattern += '\\';
    pattern += c;
  }
  return pattern;
}

std::string lower_case(std::string_view text) { return llvm::StringRef(text).lower(); }

}  // namespace qatc
