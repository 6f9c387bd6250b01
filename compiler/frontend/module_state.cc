#include "compiler/frontend/module_state.h"

#include <llvm/ADT/STLExtras.h>

namespace qatc::frontend {
namespace {

using c10::IValue;

std::vector<IValue> leaves_of(const IValue& value) {
  std::vector<IValue> leaves;
  map_leaves(value, [&](const IValue& leaf) { return leaves.emplace_back(leaf); });
  return leaves;
}

bool is_unchanged(const IValue& before, const IValue& now) {
  return before.isPtrType() && !before.isString() ? before.is(now) : before == now;
}

}  // namespace

ModuleState::Slot& ModuleState::slot_of(const IValue& owner, const std::string& name) {
  const Object& object = owner.toObjectRef();
  const auto [entry, is_new] = slots_.try_emplace({&object, name});
  Slot& slot = entry->second;
  if (!is_new) return slot;
  const std::string& path = paths_[&object];
  slot.path = path.empty() ? name : sformat("{}.{}", path, name);
  slot.value = recorder_.lift(object.getAttr(name), slot.path);
  if (slot.value.isObject()) this->name(slot.value.toObjectRef(), slot.path);
  return slot;
}

IValue ModuleState::read(const IValue& owner, const std::string& name, int64_t step) {
  if (locals_.contains(&owner.toObjectRef())) return owner.toObjectRef().getAttr(name);
  Slot& slot = slot_of(owner, name);
  if (!std::exchange(slot.is_known, true)) slot.found.emplace(step, leaves_of(slot.value));
  return slot.value;
}

void ModuleState::write(const IValue& owner, const std::string& name, const IValue& value) {
  if (locals_.contains(&owner.toObjectRef())) return owner.toObject()->setAttr(name, value);
  Slot& slot = slot_of(owner, name);
  slot.value = value;
  slot.is_known = true;
}

std::vector<std::string> ModuleState::carried_over(int64_t last_step) const {
  std::vector<std::string> paths;
  for (const auto& [path, value, is_known, found] : llvm::make_second_range(slots_)) {
    if (found && found->first <= last_step &&
        !llvm::equal(found->second, leaves_of(value), is_unchanged))
      paths.push_back(path);
  }
  llvm::sort(paths);
  return paths;
}

bool ModuleState::holds_data() const {
  return llvm::any_of(llvm::make_second_range(slots_),
                      [&](const Slot& slot) { return recorder_.depends_on_elements(slot.value); });
}

void ModuleState::start_next_call() {
  for (Slot& slot : llvm::make_second_range(slots_)) slot = {slot.path, slot.value};
}

}  // namespace qatc::frontend
