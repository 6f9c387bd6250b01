#include "tests/fuzz/samples.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace qatc;
  test::read_samples({data, size}, [](const Path& path) {
    const auto bytes = data::Bytes::of_file(path);
    return data::is_idx(bytes) ? data::read_idx_images(path, bytes) : data::Columns();
  });
  return 0;
}
