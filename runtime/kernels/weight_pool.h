#pragma once

#include "runtime/base/fork.h"
#include "runtime/base/memory.h"

namespace qatc::runtime {

/// Lays a model's packed weights end to end, in the order in which they are first used. So they
/// share huge pages, and a kernel that prefetches past its own weights fetches the next layer's.
class WeightPool {
 public:
  /// It takes memory `chunk_bytes` at a time. Pages that are never written cost nothing.
  explicit WeightPool(int64_t chunk_bytes = 0) : chunk_bytes_(chunk_bytes) {}

  /// Zeroed, and on a cache line.
  Buffer take(int64_t bytes) {
#ifdef __SANITIZE_ADDRESS__  // which knows the ends of heap blocks only
    return allocate(bytes);
#endif
    const std::scoped_lock lock(mutex_);
    bytes = round_up(bytes, kCacheLine);
    if (bytes > end_ - used_) {
      end_ = std::max(bytes, chunk_bytes_);
      chunk_ = allocate_hot(end_);
      used_ = 0;
    }
    used_ += bytes;
    return {chunk_, chunk_.get() + used_ - bytes};
  }

 private:
  int64_t chunk_bytes_;
  ForkSafeMutex mutex_;
  Buffer chunk_;
  int64_t used_ = 0, end_ = 0;
};

}  // namespace qatc::runtime
