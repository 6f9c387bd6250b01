#pragma once

#include <map>

#include "compiler/frontend/recorder.h"

namespace qatc::frontend {

/// The attributes of a model's objects while it is imported. The user's own stay as they are.
class ModuleState {
 public:
  using Object = c10::ivalue::Object;

  explicit ModuleState(Recorder& recorder) : recorder_(recorder) {}

  /// Says where an object is in the model, for the names of its attributes.
  void name(const Object& object, const std::string& path) { paths_.try_emplace(&object, path); }
  /// An object that the running call has made is no part of the model.
  void add_local(const c10::IValue& object) { locals_.emplace(&object.toObjectRef(), object); }

  /// `step` is any number that grows as the call goes on.
  c10::IValue read(const c10::IValue& owner, const std::string& name, int64_t step);
  void write(const c10::IValue& owner, const std::string& name, const c10::IValue& value);

  /// The attributes that the call found, up to `last_step`, and has left changed for the next one.
  std::vector<std::string> carried_over(int64_t last_step) const;
  /// Whether any attribute now holds something of the inputs' elements.
  bool holds_data() const;
  void start_next_call();

 private:
  struct Slot {
    std::string path;
    c10::IValue value;
    bool is_known = false;  ///< Whether this call has read or written it.
    /// If the call read it first: when, and what it held.
    std::optional<std::pair<int64_t, std::vector<c10::IValue>>> found;
  };

  Slot& slot_of(const c10::IValue& owner, const std::string& name);

  Recorder& recorder_;
  std::map<const Object*, std::string> paths_;
  std::map<const Object*, c10::IValue> locals_;
  std::map<std::pair<const Object*, std::string>, Slot> slots_;
};

}  // namespace qatc::frontend
