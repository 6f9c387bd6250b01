#include "runtime/arena.h"

#include "runtime/base/error.h"
#include "runtime/base/memory.h"

namespace qatc::runtime {

int64_t ArenaLayout::take(int64_t bytes) {
  const int64_t size = round_up(std::max<int64_t>(bytes, 1), kCacheLine);
  int64_t offset = 0;
  for (const auto& [begin, end] : taken_) {
    if (offset + size <= begin) break;
    offset = end;
  }
  taken_[offset] = offset + size;
  peak_ = std::max(peak_, offset + size);
  return offset;
}

void ArenaLayout::release(int64_t offset) { QATC_ASSERT(taken_.erase(offset) == 1); }

}  // namespace qatc::runtime
