// The named constants of an op. Files and the text form hold them by name; all other code goes
// through the structs of attrs.h, whose `fields()` tie each member to its name.
#pragma once

#include <map>
#include <string>
#include <tuple>
#include <utility>
#include <variant>

#include "runtime/base/geometry.h"

namespace qatc {

using Attribute = std::variant<int64_t, double, std::string, Ints, Tensor>;

enum class Presence : uint8_t {
  Required,
  Written,  ///< It has a default for reading, but is always written.
  Elided,   ///< Left out where it has its default.
};

template <class Struct, class Member>
struct Field {
  std::string_view name;
  Member Struct::* member;
  Presence presence = Presence::Elided;
};

template <class Struct>
concept HasFields = requires { Struct::fields(); };

template <HasFields Struct, class Action>
void for_each_field(const Action& action) {
  std::apply([&](const auto&... field) { (action(field), ...); }, Struct::fields());
}

/// The enumerator that `names_of` spells so.
template <class Enum>
Enum named(std::string_view name) {
  const auto names = names_of(Enum{});
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) fail("this qatc knows no '{}' there; upgrade qatc", name);
  return static_cast<Enum>(found - names.begin());
}

template <class Enum>
std::string spelled(Enum value) {
  return std::string(names_of(value)[static_cast<size_t>(value)]);
}

/// How a member is stored as an Attribute. Most are one of its alternatives already.
template <class Member>
struct Codec {
  using Stored = Member;
  static Stored encode(const Member& value) { return value; }
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): `stored` lives in the Attributes.
  static const Member& decode(const Stored& stored) { return stored; }
};

template <>
struct Codec<bool> {
  using Stored = int64_t;
  static int64_t encode(bool value) { return value ? 1 : 0; }
  static bool decode(int64_t stored) { return stored != 0; }
};

template <>
struct Codec<int32_t> {
  using Stored = int64_t;
  static int64_t encode(int32_t value) { return value; }
  static int32_t decode(int64_t stored) {
    if (!std::in_range<int32_t>(stored)) fail("the attribute {} is too large", stored);
    return static_cast<int32_t>(stored);
  }
};

template <>
struct Codec<Pair> {
  using Stored = Ints;
  static Ints encode(Pair value) { return {value[0], value[1]}; }
  static Pair decode(const Ints& stored) {
    if (stored.size() != 2) fail("the attribute [{}] must be two integers", join(stored, ","));
    return {stored[0], stored[1]};
  }
};

template <class Enum>
  requires std::is_enum_v<Enum>
struct Codec<Enum> {
  using Stored = std::string;
  static std::string encode(Enum value) { return spelled(value); }
  static Enum decode(const std::string& stored) { return named<Enum>(stored); }
};

template <class Member>
struct Codec<std::optional<Member>> : Codec<Member> {};

class Attributes {
 public:
  using Map = std::map<std::string, Attribute, std::less<>>;

  Attributes() = default;
  Attributes(std::initializer_list<Map::value_type> entries) : map_(entries) {}
  template <HasFields Struct>
  Attributes(const Struct& values) {  // NOLINT(google-explicit-constructor)
    set(values);
  }

  // By struct.

  template <HasFields Struct>
  Struct as() const {
    Struct values{};
    for_each_field<Struct>([&]<class Member>(const Field<Struct, Member>& field) {
      if (field.presence == Presence::Required || has(field.name))
        values.*field.member = decode<Member>(field.name);
    });
    return values;
  }

  template <HasFields Struct>
  void set(const Struct& values) {
    const Struct defaults{};
    for_each_field<Struct>([&]<class Member>(const Field<Struct, Member>& field) {
      const Member& value = values.*field.member;
      if (field.presence == Presence::Elided && value == defaults.*field.member)
        return erase(field.name);
      if constexpr (requires { value.has_value(); }) {
        if (value) set(field.name, Codec<Member>::encode(*value));
      } else {
        set(field.name, Codec<Member>::encode(value));
      }
    });
  }

  template <HasFields Struct>
  void erase() {
    for_each_field<Struct>([&](const auto& field) { erase(field.name); });
  }

  // By member.

  template <class Struct, class Member>
  bool has(Member Struct::* member) const {
    return has(name_of(member));
  }

  template <class Struct, class Member>
  Member get(Member Struct::* member) const {
    return as<Struct>().*member;
  }

  /// An optional member, which must be there.
  template <class Struct, class Member>
  decltype(auto) get(std::optional<Member> Struct::* member) const {
    return decode<Member>(name_of(member));
  }

  template <class Struct, class Member, class Value>
  void set(Member Struct::* member, const Value& value) {
    set(name_of(member), Codec<Member>::encode(value));
  }

  template <class Struct, class Member>
  void erase(Member Struct::* member) {
    erase(name_of(member));
  }

  // By name.

  bool has(std::string_view name) const { return map_.contains(name); }
  void set(std::string_view name, Attribute value) { map_[std::string(name)] = std::move(value); }
  void erase(std::string_view name) { map_.erase(std::string(name)); }

  auto begin() const { return map_.begin(); }
  auto end() const { return map_.end(); }
  bool empty() const { return map_.empty(); }
  bool operator==(const Attributes&) const = default;

 private:
  template <class Struct, class Member>
  static std::string_view name_of(Member Struct::* member) {
    std::string_view name;
    for_each_field<Struct>([&]<class Other>(const Field<Struct, Other>& field) {
      if constexpr (std::is_same_v<Other, Member>) {
        if (field.member == member) name = field.name;
      }
    });
    return name;
  }

  template <class Member>
  decltype(auto) decode(std::string_view name) const {
    using Stored = Codec<Member>::Stored;
    const auto found = map_.find(name);
    const Stored* value = found == map_.end() ? nullptr : std::get_if<Stored>(&found->second);
    if (!value) fail("the attribute '{}' is missing or of the wrong kind", name);
    return Codec<Member>::decode(*value);
  }

  Map map_;
};

}  // namespace qatc
