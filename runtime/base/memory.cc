#include "runtime/base/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <new>

#include "runtime/base/error.h"

namespace qatc {
namespace {

constexpr int64_t kHugePage = 2 << 20;

[[maybe_unused]] Buffer allocate_pages(int64_t bytes) {
  const size_t length = bytes + kHugePage;
  void* pages = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) fail("cannot allocate {} MB; try a smaller batch or image", bytes >> 20);
  void* start = pages;
  size_t room = length;
  std::align(kHugePage, bytes, start, room);
  madvise(start, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(start), [=](std::byte*) { munmap(pages, length); }};
}

}  // namespace

void require_memory(int64_t bytes) {
  static const int64_t installed = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  if (bytes > installed) {
    fail("it needs {} MB at once, and this machine has {}; use a smaller batch, image or file",
         bytes >> 20, installed >> 20);
  }
}

Buffer allocate(int64_t bytes) {
  require_memory(bytes);
#ifndef __SANITIZE_ADDRESS__  // which knows the ends of heap blocks only
  if (bytes >= kHugePage) return allocate_pages(bytes);
#endif
  constexpr std::align_val_t kAlignment{kCacheLine};
  auto* data = static_cast<std::byte*>(::operator new(bytes, kAlignment));
  std::memset(data, 0, bytes);
  return {data, [](std::byte* block) { ::operator delete(block, kAlignment); }};
}

Buffer allocate_hot(int64_t bytes) {
  return allocate(bytes < kHugePage / 4 ? bytes : round_up(bytes, kHugePage));
}

void discard(std::byte* data, int64_t bytes) {
  static const int64_t page = sysconf(_SC_PAGESIZE);
  void* start = data;
  auto room = static_cast<size_t>(bytes);
  if (std::align(page, page, start, room)) madvise(start, room / page * page, MADV_DONTNEED);
}

}  // namespace qatc
