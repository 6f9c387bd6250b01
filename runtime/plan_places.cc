// Where each value of a plan lies, and for how long.
#include "runtime/arena.h"
#include "runtime/plan.h"

namespace qatc::runtime {

int64_t Plan::value_bytes(size_t index) const {
  const Type& type = *stages_[index].type;
  Shape stored = stage_plans_[index].result.shape;
  if (type.is_per_token()) stored.back() = token_bytes(stored.back());
  return element_count(stored) * size_of(type.dtype);
}

int64_t Plan::bytes_of(size_t index) const {
  const int64_t behind = stage_plans_[index].appendix_bytes;
  return behind > 0 ? appendix_offset(value_bytes(index)) + behind : value_bytes(index);
}

void Plan::place_appendix(Place& place) const {
  place.is_alias = true;
  place.offset = appendix_offset(value_bytes(place.inputs[0]));
}

bool Plan::has_own_room(size_t index) const {
  return stages_[index].home == Stage::Home::Arena && places_[index].is_read &&
         !places_[index].is_alias && !places_[index].output && !stages_[index].part;
}

/// Where an output is all of a value, in the same order, that value is computed in its place.
void Plan::place_outputs() {
  for (size_t i = 0; i < stages_.size(); ++i) {
    if (stages_[i].home != Stage::Home::Output) continue;
    places_[i].output = stages_[i].port;
    if (!places_[i].is_whole_input) continue;
    const size_t value = places_[i].inputs[0];
    const auto is_part = [&](const Stage& each) { return each.part && each.part->whole == value; };
    if (!has_own_room(value) || stage_plans_[value].appendix_bytes > 0 ||
        std::ranges::any_of(stages_, is_part))
      continue;
    places_[value].output = stages_[i].port;
    stage_plans_[i].job = {};
  }
}

std::vector<bool> Plan::find_invariants() const {
  std::vector<bool> is_invariant(stages_.size(), true);
  for (size_t i = 0; const Stage& stage : stages_) {
    const bool is_port = stage.home == Stage::Home::Input || places_[i].output;
    const auto varies = [&](size_t value) { return !is_invariant[value]; };
    if (is_port || stage.part || std::ranges::any_of(places_[i].reads, varies))
      is_invariant[i] = false;
    if (stage.part) is_invariant[stage.part->whole] = false;
    ++i;
  }
  return is_invariant;
}

/// A kept value shares its room with no other. So those past a bound are computed in every run, or
/// the causal masks of a long text would take their room once for each layer.
void Plan::keep_invariants() {
  int64_t room = 16 << 20;
  const std::vector<bool> is_invariant = find_invariants();
  std::vector<bool> is_needed(stages_.size());  // By every run.
  for (size_t i = stages_.size(); i-- > 0;) {
    Place& place = places_[i];
    place.is_kept = is_invariant[i] && is_needed[i] && has_own_room(i) && bytes_of(i) <= room;
    place.runs_once = is_invariant[i] && (place.is_kept || !is_needed[i]);
    if (place.is_kept) room -= bytes_of(i);
    if (place.runs_once) continue;
    for (const size_t value : place.reads) is_needed[value] = true;
  }
}

void Plan::place_values() {
  std::vector<size_t> owner(stages_.size());
  std::vector<size_t> last_read(stages_.size());
  std::vector<bool> is_placed(stages_.size());
  for (size_t i = 0; i < stages_.size(); ++i) {
    const Place& place = places_[i];
    const auto& part = stages_[i].part;
    owner[i] = part ? part->whole : (place.is_alias ? owner[place.inputs[0]] : i);
    last_read[i] = i;
    for (const size_t value : place.reads) last_read[owner[value]] = i;
  }
  ArenaLayout arena;
  for (size_t i = 0; i < stages_.size(); ++i) {
    if (!places_[i].is_kept) continue;
    places_[i].offset = arena.take(bytes_of(i));
    is_placed[i] = true;
  }
  std::vector<std::vector<size_t>> dying(stages_.size());
  for (size_t i = 0; i < stages_.size(); ++i) {
    // A concatenation needs its room as soon as the first of its parts is written.
    if (const size_t room = owner[i]; has_own_room(room) && !is_placed[room]) {
      places_[room].offset = arena.take(bytes_of(room));
      is_placed[room] = true;
      dying[last_read[room]].push_back(room);
    }
    for (const size_t value : dying[i]) arena.release(places_[value].offset);
  }
  arena_bytes_ = arena.bytes();
}

}  // namespace qatc::runtime
