#include <sys/mman.h>
#include <unistd.h>

#include "tests/runtime/kernels/tester.h"

namespace qatc::runtime {

Tensor fenced(const Tensor& tensor) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t usable = round_up(tensor.bytes(), page);
  auto* pages = static_cast<std::byte*>(
      mmap(nullptr, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  QATC_ASSERT(pages != MAP_FAILED && mprotect(pages + usable, page, PROT_NONE) == 0);
  std::byte* start = pages + usable - tensor.bytes();
  std::copy_n(tensor.data(), tensor.bytes(), start);
  return {tensor.dtype(), tensor.shape(),
          Buffer(start, [=](std::byte*) { munmap(pages, usable + page); })};
}

}  // namespace qatc::runtime
