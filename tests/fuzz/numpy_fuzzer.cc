#include "tests/fuzz/samples.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace qatc;
  test::read_samples({data, size}, [](const Path& path) -> data::Columns {
    const auto bytes = data::Bytes::of_file(path);
    if (bytes.starts_with("\x93NUMPY")) return {data::read_npy("input0", bytes)};
    return data::is_npz(path) ? data::read_npz(path) : data::Columns();
  });
  return 0;
}
