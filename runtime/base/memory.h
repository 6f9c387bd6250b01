#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace qatc {

constexpr int64_t kCacheLine = 64;

constexpr int64_t ceil_div(int64_t value, int64_t unit) { return (value + unit - 1) / unit; }
constexpr int64_t round_up(int64_t value, int64_t unit) { return ceil_div(value, unit) * unit; }

using Buffer = std::shared_ptr<std::byte>;

/// Zeroed memory that starts on a cache line. Large blocks ask for huge pages.
Buffer allocate(int64_t bytes);

template <class T>
T* as(std::byte* bytes) {
  return reinterpret_cast<T*>(bytes);
}

template <class T>
const T* as(const std::byte* bytes) {
  return reinterpret_cast<const T*>(bytes);
}

}  // namespace qatc
