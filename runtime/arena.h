#pragma once

#include <cstdint>
#include <map>

namespace qatc::runtime {

/// Hands out offsets in one block of memory, lowest first, so that a layer writes where an earlier
/// one has just been read and the cache still holds the lines.
class ArenaLayout {
 public:
  int64_t take(int64_t bytes);
  void release(int64_t offset);

  /// The size that the block must have.
  int64_t bytes() const { return peak_; }

 private:
  std::map<int64_t, int64_t> taken_;  // From the start of each live range to its end.
  int64_t peak_ = 0;
};

}  // namespace qatc::runtime
