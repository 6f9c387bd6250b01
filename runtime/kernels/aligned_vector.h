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

/// For what kernels load in whole vectors. A load that spans two cache lines counts as two, and at
/// the heap's own alignment three of four such arrays would have no other kind with AVX-512.
template <class T>
using AlignedVector = std::vector<T, CacheLineAllocator<T>>;

}  // namespace qatc::runtime
