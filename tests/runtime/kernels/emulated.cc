#include "tests/runtime/kernels/tester.h"

namespace qatc::runtime {

namespace emulated_avx_vnni {
const Kernels& kernels();
}
namespace emulated_amx {
const Kernels& kernels();
}
namespace emulated_avx512_vnni {
const Kernels& kernels();
}

std::vector<const Kernels*> kernels_under_test() {
  if (!__builtin_cpu_supports("x86-64-v3")) SKIP("the emulation itself needs AVX2");
  return {&emulated_avx_vnni::kernels(), &emulated_avx512_vnni::kernels(),
          &emulated_amx::kernels()};
}

}  // namespace qatc::runtime
