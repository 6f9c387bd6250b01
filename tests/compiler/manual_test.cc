// docs/operators.md says what the tables in the code say.

#include <llvm/ADT/StringExtras.h>

#include <set>

#include "compiler/frontend/aten_call.h"
#include "runtime/base/file.h"
#include "tests/support/catch.h"

namespace qatc {
namespace {

std::vector<std::string> quoted_in(llvm::StringRef text) {
  std::vector<std::string> words;
  for (bool inside = false; const llvm::StringRef part : llvm::split(text, '`')) {
    if (std::exchange(inside, !inside)) words.push_back(part.str());
  }
  return words;
}

std::string section(std::string_view heading) {
  const Tensor page = read_file("docs/operators.md");
  return llvm::StringRef(as_text(page)).split(heading).second.split("\n## ").first.str();
}

TEST_CASE("the manual has each op of the table once, with its rule") {
  constexpr std::array kRules = {"No",        "Weights",   "Product",      "Stored weights",
                                 "Per token", "Own range", "Input's range"};
  std::multiset<std::string> expected;
  for (const ir::OpDef& def : ops::op_table())
    expected.insert(sformat("{}: {}", def.name, kRules.at(static_cast<size_t>(def.rule))));
  std::multiset<std::string> listed;
  const std::string table = section("## qatc's ops");
  for (llvm::StringRef row : llvm::split(table, '\n')) {
    if (!row.consume_front("| ")) continue;
    const auto [ops, rest] = row.split(" | ");
    for (const std::string& op : quoted_in(ops))
      listed.insert(sformat("{}: {}", op, rest.split(" |").first.str()));
  }
  CHECK(listed == expected);
}

TEST_CASE("the manual has each entry of the importer table") {
  std::vector<std::string> listed = quoted_in(section("## PyTorch's ops"));
  for (std::string& name : listed) name.insert(0, "aten::");
  std::ranges::sort(listed);
  CHECK(listed == frontend::imported_functions());
}

}  // namespace
}  // namespace qatc
