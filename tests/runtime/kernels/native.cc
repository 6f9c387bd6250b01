#include <iostream>

#include "tests/runtime/kernels/tester.h"

namespace qatc::runtime {

std::vector<const Kernels*> kernels_under_test() {
  std::vector<const Kernels*> found;
  for (const Isa& isa : instruction_sets().subspan(1)) {
    if (isa.supported && isa.enable()) {
      found.push_back(&isa.kernels());
    } else {
      std::cout << "skipped " << isa.name << ", which this CPU lacks\n";
    }
  }
  REQUIRE(!found.empty());
  return found;
}

}  // namespace qatc::runtime
