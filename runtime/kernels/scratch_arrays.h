#pragma once

#include "runtime/base/memory.h"
#include "runtime/base/tensor.h"

namespace qatc::runtime {

/// Cuts a thread's scratch into arrays, each on a cache line. With null for `memory`, it only
/// counts the bytes.
class ScratchArrays {
 public:
  int64_t bytes() const { return used_; }

 protected:
  explicit ScratchArrays(std::byte* memory) : memory_(memory) {}

  template <class T>
  void take(T*& array, int64_t count) {
    array = memory_ ? as<T>(memory_ + used_) : nullptr;
    used_ += round_up(count * int64_t{sizeof(T)}, kCacheLine);
  }

 private:
  std::byte* memory_;
  int64_t used_ = 0;
};

}  // namespace qatc::runtime
