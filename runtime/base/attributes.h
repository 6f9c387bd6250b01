#pragma once

#include <map>
#include <string>
#include <variant>

#include "runtime/base/tensor.h"

namespace qatc {

using Ints = std::vector<int64_t>;
using Attribute = std::variant<int64_t, double, std::string, Ints, Tensor>;

/// The named constants of an op, in the order of their names.
class Attributes {
 public:
  using Map = std::map<std::string, Attribute, std::less<>>;

  Attributes() = default;
  Attributes(std::initializer_list<Map::value_type> entries) : map_(entries) {}

  bool has(std::string_view name) const { return map_.contains(name); }
  void set(const std::string& name, Attribute value) { map_[name] = std::move(value); }
  void erase(const std::string& name) { map_.erase(name); }

  template <class T>
  const T& get(std::string_view name) const {
    const auto found = map_.find(name);
    const T* value = found == map_.end() ? nullptr : std::get_if<T>(&found->second);
    if (!value) fail("the attribute '{}' is missing or of the wrong kind", name);
    return *value;
  }

  template <class T>
  T get_or(std::string_view name, const T& fallback) const {
    return has(name) ? get<T>(name) : fallback;
  }

  bool flag(std::string_view name) const { return get_or<int64_t>(name, 0) != 0; }

  auto begin() const { return map_.begin(); }
  auto end() const { return map_.end(); }
  bool empty() const { return map_.empty(); }
  bool operator==(const Attributes&) const = default;

 private:
  Map map_;
};

}  // namespace qatc
