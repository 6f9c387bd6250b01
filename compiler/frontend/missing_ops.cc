#include "compiler/frontend/missing_ops.h"

#include <llvm/ADT/StringExtras.h>
#include <torch/csrc/jit/runtime/operator.h>

#include <mutex>
#include <set>

#include "runtime/base/error.h"

namespace qatc::frontend {
namespace {

std::mutex mutex;

std::set<std::string, std::less<>>& stand_ins() {
  static std::set<std::string, std::less<>> names;
  return names;
}

}  // namespace

void register_stand_in(const std::string& name, size_t results) {
  const std::scoped_lock lock(mutex);
  if (!torch::jit::getAllOperatorsFor(c10::Symbol::fromQualString(name)).empty()) return;
  const std::string schema =
      sformat("{}(...) -> ({})", name, join(std::vector<std::string>(results, "Tensor"), ", "));
  const auto refuse = [name](torch::jit::Stack&) {
    fail("the model calls {}, and {}", name, kMissingOpReason);
  };
  torch::jit::registerOperator(torch::jit::Operator(schema, torch::jit::Operation(refuse),
                                                    c10::AliasAnalysisKind::CONSERVATIVE));
  stand_ins().insert(name);
}

void register_stand_ins(std::string_view source) {
  const auto is_letter = [](char c) { return llvm::isAlnum(c) || c == '_'; };
  // A call reads `a, b = ops.space.name(...)`, or stands inside another.
  for (const llvm::StringRef line : llvm::split(source, '\n')) {
    for (size_t at = line.find("ops."); at != line.npos; at = line.find("ops.", at + 1)) {
      const llvm::StringRef before = line.take_front(at);
      const auto [space, name] = line.substr(at + 4).split('(').first.split('.');
      const bool is_call = !before.empty() && !is_letter(before.back()) && before.back() != '.' &&
                           !name.empty() && !space.empty() && llvm::all_of(space, is_letter) &&
                           llvm::all_of(name, is_letter);
      if (!is_call || space == "prim" || space == "aten") continue;
      register_stand_in(sformat("{}::{}", space.str(), name.str()),
                        before.ends_with(" = ") ? before.count(',') + 1 : 1);
    }
  }
}

bool is_stand_in(std::string_view op) {
  const std::scoped_lock lock(mutex);
  return stand_ins().contains(op);
}

}  // namespace qatc::frontend
