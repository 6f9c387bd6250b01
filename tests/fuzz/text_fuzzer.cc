// The text form: what parses must print as something that parses to the same.

#include "compiler/ir/text.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace qatc;
  std::string printed;
  try {
    printed = ir::print(ir::parse({data, size}));
  } catch (const Error&) {
    return 0;
  }
  QATC_ASSERT(ir::print(ir::parse(printed)) == printed);
  return 0;
}
