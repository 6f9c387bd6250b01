#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include "qatc/data/formats.h"

namespace qatc::test {

/// Puts `bytes` in a file in memory, and reads the first and last samples of what `open` finds.
inline void read_samples(std::string_view bytes,
                         const std::function<data::Columns(const Path&)>& open) {
  static const int file = memfd_create("input", 0);
  QATC_ASSERT(ftruncate(file, 0) == 0 &&
              pwrite(file, bytes.data(), bytes.size(), 0) == std::ssize(bytes));
  try {
    for (const data::Column& column : open(sformat("/proc/self/fd/{}", file))) {
      if (column.size == 0) continue;
      column.read(0);
      column.read(column.size - 1);
    }
  } catch (const Error&) {
    return;
  }
}

}  // namespace qatc::test
