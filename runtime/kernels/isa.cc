#include "runtime/kernels/isa.h"

#include <ranges>
#include <vector>

#include <sys/syscall.h>
#include <unistd.h>
#ifdef __aarch64__
#include <sys/auxv.h>
#endif

#define QATC_DECLARE_ISA(name) \
  namespace name {             \
  const Kernels& kernels();    \
  }

namespace qatc::runtime {

QATC_DECLARE_ISA(sse4)
QATC_DECLARE_ISA(avx2)
QATC_DECLARE_ISA(avx512)
QATC_DECLARE_ISA(avx_vnni)
QATC_DECLARE_ISA(avx512_vnni)
QATC_DECLARE_ISA(amx)
QATC_DECLARE_ISA(neon)
QATC_DECLARE_ISA(neon_dot)
QATC_DECLARE_ISA(neon_i8mm)

namespace {

#ifdef __x86_64__
constexpr int kTileData = 18;

[[maybe_unused]] bool linux_has_tiles() {
  constexpr int kGetSupported = 0x1021;
  uint64_t features = 0;
  return syscall(SYS_arch_prctl, kGetSupported, &features) == 0 && (features >> kTileData & 1) != 0;
}

/// Linux lets a process use the tiles only once it has asked, because they enlarge its signal
/// frames for good. It refuses if the host has a signal stack that would be too small.
[[maybe_unused]] bool ask_for_tiles() {
  constexpr int kRequestPermission = 0x1023;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}
#endif

/// Each test covers all that Highway's target of that name lets the compiler use.
std::vector<Isa> detect() {
  std::vector<Isa> sets = {{"scalar", true, scalar_kernels}};
#if defined(QATC_AVX2_ALONE)
  sets.push_back({"avx2", __builtin_cpu_supports("x86-64-v3") != 0, avx2::kernels});
#elif defined(__x86_64__)
#define QATC_HAS(feature) (__builtin_cpu_supports(feature) != 0)
  const bool has_avx2 = QATC_HAS("x86-64-v3");
  const bool has_avx512 = QATC_HAS("x86-64-v4");
  const bool has_vnni = has_avx512 && QATC_HAS("avx512vnni");
  sets.push_back({"sse4", QATC_HAS("x86-64-v2"), sse4::kernels});
  sets.push_back({"avx2", has_avx2, avx2::kernels});
  sets.push_back({"avx512", has_avx512, avx512::kernels});
  sets.push_back({"avx_vnni", has_avx2 && QATC_HAS("avxvnni"), avx_vnni::kernels});
  sets.push_back({"avx512_vnni", has_vnni, avx512_vnni::kernels});
  sets.push_back(
      {"amx", has_vnni && QATC_HAS("amx-int8") && linux_has_tiles(), amx::kernels, ask_for_tiles});
#undef QATC_HAS
#elif defined(__aarch64__)
  constexpr uint64_t kHasI8mm = 1 << 13;  // HWCAP2_I8MM, which the headers of glibc 2.28 lack.
  sets.push_back({"neon", true, neon::kernels});
  sets.push_back({"neon_dot", (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0, neon_dot::kernels});
  sets.push_back({"neon_i8mm", (getauxval(AT_HWCAP2) & kHasI8mm) != 0, neon_i8mm::kernels});
#endif
  return sets;
}

}  // namespace

std::span<const Isa> instruction_sets() {
  static const std::vector<Isa> sets = detect();
  return sets;
}

const Kernels& select_kernels(std::string_view name) {
  std::vector<std::string_view> usable;
  for (const Isa& isa : instruction_sets() | std::views::reverse) {
    if (!isa.supported) continue;
    if (!name.empty() && name != isa.name) {
      usable.push_back(isa.name);
    } else if (isa.enable()) {
      return isa.kernels();
    }
  }
  fail("this CPU has no instruction set '{}'; choose one of {}", name, join(usable, ", "));
}

}  // namespace qatc::runtime
