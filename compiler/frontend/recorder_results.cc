// How a recording ends: with a graph that gives what the model or some of its modules return, or
// with an Error that lists what was refused.

#include <llvm/ADT/SetVector.h>
#include <llvm/ADT/StringRef.h>

#include "compiler/frontend/output_names.h"
#include "compiler/frontend/recorder.h"
#include "runtime/format/program.h"

namespace qatc::frontend {

using c10::IValue;
using ir::Op;
using Kind = ir::Expr::Kind;
using Values = std::vector<IValue>;

void Recorder::refuse(std::string_view op, std::string_view reason) {
  refusals_.push_back({sformat("{}: {}", describe(builder_.source, op), reason)});
}

void Recorder::warn(std::string_view op, std::string_view what) {
  const auto says_so = [&](const std::string& line) { return line.ends_with(what); };
  if (llvm::none_of(warnings_, says_so))
    warnings_.push_back(sformat("{}: {}", describe(builder_.source, op), what));
}

bool Recorder::has_refused() const {
  return llvm::any_of(refusals_, [](const Refusal& each) { return each.unless_unused.empty(); });
}

void Recorder::throw_if_refused() const {
  if (refusals_.empty()) return;
  const auto live = builder_.graph().live_nodes();
  const auto is_used = [&](const ir::Node* node) { return has_refused() || live.contains(node); };
  llvm::SetVector<llvm::StringRef> lines;
  for (const auto& [line, results] : refusals_) {
    if (results.empty() || llvm::any_of(results, is_used)) lines.insert(line);
  }
  if (!lines.empty()) throw Refused({lines.begin(), lines.end()});
}

ir::Expr Recorder::structure(const IValue& value, ir::NodeSpec& output) {
  if (const Symbol* symbol = as_symbol(value); symbol && symbol->variable) {
    output.operands.push_back(symbol->variable->read(builder_));
    return {.kind = Kind::Operand, .integer = std::ssize(output.operands) - 1};
  }
  if (value.isNone()) return {};
  ir::Expr nest = ir::Expr::call(value.isTuple() ? "tuple" : "dict", {});
  if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) {
      AtenCall unused;
      nest.items.push_back(express(entry.key(), unused));
      nest.items.push_back(structure(entry.value(), output));
    }
    return nest;
  }
  if (value.isList()) nest = {.kind = Kind::List};
  if (!value.isList() && !value.isTuple()) fail("the model returns something other than tensors");
  for (const IValue& item :
       value.isList() ? value.toListRef() : value.toTupleRef().elements().asArrayRef()) {
    nest.items.push_back(structure(item, output));
  }
  if (const auto fields = value.isTuple() ? value.toTupleRef().type()->names() : std::nullopt) {
    for (size_t i = 0; i < fields->size(); ++i) nest.items[i].keyword = (*fields)[i];
  }
  return nest;
}

std::vector<ir::Node*> Recorder::snapshot(const IValue& value) {
  std::vector<ir::Node*> tensors;
  map_leaves(value, [&](const IValue& leaf) {
    if (as_symbol(leaf) && as_symbol(leaf)->variable)
      tensors.push_back(as_symbol(leaf)->variable->read(builder_));
    return leaf;
  });
  snapshot_end_ = builder_.last();
  snapshot_refusals_ = refusals_.size();
  return tensors;
}

void Recorder::return_to_snapshot() {
  refusals_.resize(snapshot_refusals_);
  builder_.drop_checks_after(snapshot_end_);
  calls_.clear();  // Some of their nodes are gone.
}

Recording Recorder::finish_with(std::span<ir::Node* const> tensors) && {
  Values results;
  for (ir::Node* tensor : tensors)
    results.push_back(make_symbol({}, std::make_shared<Variable>(tensor)));
  return std::move(*this).finish(results.size() == 1 ? results[0]
                                                     : IValue(c10::ivalue::Tuple::create(results)));
}

Recording Recorder::finish(const IValue& result) && {
  if (has_refused()) throw_if_refused();
  builder_.source = {};
  ir::NodeSpec output{Op::Output};
  const ir::Expr nest = structure(result, output);
  if (output.operands.empty()) fail("the model returns no tensor");
  if (nest.kind != Kind::Operand) output.attributes.set(&attrs::Output::structure, nest.print());
  if (const auto names = output_names(nest); names != runtime::output_names({}, names.size()))
    output.attributes.set(&attrs::Output::names, join(names, "\n"));
  builder_.add(std::move(output));
  throw_if_refused();
  Builder::Nodes kept = std::move(builder_.kept_by_squeeze);
  return {std::move(builder_).finish(), std::move(calls_), std::move(kept), std::move(warnings_)};
}

}  // namespace qatc::frontend
