// A .qatc file whose checksum is right, whatever else is wrong.

#include "tests/fuzz/exercise.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace qatc;
  const std::string file = runtime::with_header({data, size});
  try {
    test::exercise(
        runtime::deserialize(Tensor::of<uint8_t>({std::ssize(file)}, {file.begin(), file.end()})));
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
