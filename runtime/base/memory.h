#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>

namespace qatc {

constexpr int64_t kCacheLine = 64;

constexpr int64_t ceil_div(int64_t value, int64_t unit) { return (value + unit - 1) / unit; }
constexpr int64_t round_up(int64_t value, int64_t unit) { return ceil_div(value, unit) * unit; }

using Buffer = std::shared_ptr<std::byte>;

/// Throws Error for more than the machine has, which the kernel might promise and then not give.
void require_memory(int64_t bytes);

/// memcpy, without the call where there are only a few bytes.
inline void copy_bytes(uint8_t* to, const uint8_t* from, int64_t count) {
  const auto both_ends = [&](int64_t size) {
    std::memcpy(to, from, size);
    std::memcpy(to + count - size, from + count - size, size);
  };
  if (count > 32 || count < 4) return void(std::memcpy(to, from, count));
  count >= 16 ? both_ends(16) : (count >= 8 ? both_ends(8) : both_ends(4));
}

/// Zeroed memory that starts on a cache line. Large blocks ask for huge pages.
Buffer allocate(int64_t bytes);

/// The same, for memory that every run goes through: it is rounded up to huge pages sooner.
Buffer allocate_hot(int64_t bytes);

/// Gives the whole pages within a range of allocated memory back. They then read as zeros.
void discard(std::byte* data, int64_t bytes);

template <class T>
T* as(std::byte* bytes) {
  return reinterpret_cast<T*>(bytes);
}

template <class T>
const T* as(const std::byte* bytes) {
  return reinterpret_cast<const T*>(bytes);
}

}  // namespace qatc
