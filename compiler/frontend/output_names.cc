#include "compiler/frontend/output_names.h"

#include <algorithm>

#include "runtime/format/program.h"

namespace qatc::frontend {
namespace {

using Kind = ir::Expr::Kind;

void collect(const ir::Expr& nest, const std::string& path, std::vector<std::string>& names) {
  if (nest.kind == Kind::Operand && !path.empty()) names.at(nest.integer) = path;
  const bool is_dict = nest.text == "dict";
  for (size_t i = is_dict ? 1 : 0; i < nest.items.size(); i += is_dict ? 2 : 1) {
    std::string step = nest.items[i].keyword;
    if (is_dict)
      step = nest.items[i - 1].kind == Kind::String ? nest.items[i - 1].text
                                                    : nest.items[i - 1].print();
    if (step.empty() && !path.empty()) step = std::to_string(i);
    std::ranges::replace(step, '\n', ' ');
    collect(nest.items[i], path.empty() ? step : sformat("{}.{}", path, step), names);
  }
}

}  // namespace

std::vector<std::string> output_names(const ir::Expr& structure) {
  std::vector<std::string> names = runtime::output_names({}, structure.operand_count());
  collect(structure, "", names);
  return names;
}

}  // namespace qatc::frontend
