#pragma once

#include <new>
#include <vector>

#include "runtime/base/memory.h"

namespace qatc::runtime {

template <class T>
struct CacheLineAllocator {
  using value_type = T;  // NOLINT(readability-identifier-naming)
  static constexpr std::align_val_t kAlignment{kCacheLine};

  CacheLineAllocator() = default;
  template <class Other>
  explicit CacheLineAllocator(const CacheLineAllocator<Other>& /*other*/) {}

  T* allocate(size_t count) {
    return static_cast<T*>(::operator new(count * sizeof(T), kAlignment));
  }
  void deallocate(T* elements, size_t /*count*/) { ::operator delete(elements, kAlignment); }
  bool operator==(const CacheLineAllocator&) const = default;
};

/// For what kernels load in whole vectors. A load that spans two cache lines takes twice the time,
/// and with AVX-512 every load does unless the array starts on a line.
template <class T>
using AlignedVector = std::vector<T, CacheLineAllocator<T>>;

}  // namespace qatc::runtime
