// Vectors in the last of the 32 registers, which some builds for AVX-512 VNNI hide from the
// compiler; see isa.bzl.
//
// Where sums start and end at different times, GCC moves them from register to register: up to one
// move for two multiplications, which costs Zen 5 an eighth of its speed. Any other file's function
// may overwrite these registers, so a kernel calls none while it has values here.
#pragma once

#include "runtime/kernels/simd/products.h"

HWY_BEFORE_NAMESPACE();
namespace qatc::runtime::QATC_ISA {

template <int Value>
using Constant = std::integral_constant<int, Value>;

/// Calls `body` with each number below `Count`, as a Constant that can name a register.
template <int Count, class Body>
HWY_INLINE void for_each_constant(const Body& body) {
  [&]<int... I>(std::integer_sequence<int, I...>)
      HWY_ATTR { (body(Constant<I>()), ...); }(std::make_integer_sequence<int, Count>());
}

#if defined(QATC_RESERVED_REGISTERS)

template <int Count>
struct ReservedRegisters {
  static_assert(Count <= QATC_RESERVED_REGISTERS);
  static constexpr int kFirst = 32 - Count;

  template <int To>
  HWY_INLINE void load(const void* from) {
    asm volatile("vmovdqu32 %1, %%zmm%c0" ::"i"(kFirst + To),
                 "m"(*static_cast<const __m512i_u*>(from)));
  }
  template <int From>
  HWY_INLINE void store(void* to) const {
    asm volatile("vmovdqu32 %%zmm%c1, %0"
                 : "=m"(*static_cast<__m512i_u*>(to))
                 : "i"(kFirst + From));
  }
  template <int To>
  HWY_INLINE void set(I32 x) {
    asm volatile("vmovdqa32 %1, %%zmm%c0" ::"i"(kFirst + To), "v"(x.raw));
  }
  template <int To>
  HWY_INLINE void set_difference(I32 a, I32 b) {
    asm volatile("vpsubd %2, %1, %%zmm%c0" ::"i"(kFirst + To), "v"(a.raw), "v"(b.raw));
  }
  template <int From>
  HWY_INLINE I32 get() const {
    I32 x;
    asm volatile("vmovdqa32 %%zmm%c1, %0" : "=v"(x.raw) : "i"(kFirst + From));
    return x;
  }
  template <int From>
  HWY_INLINE F32 as_floats() const {
    F32 x;
    asm volatile("vcvtdq2ps %%zmm%c1, %0" : "=v"(x.raw) : "i"(kFirst + From));
    return x;
  }
  /// This and the next take the register's bits as floats; see kQuadOrigin.
  template <int Sum>
  HWY_INLINE void scale(F32 multiplier, F32 offset) {
    asm volatile("vfmadd213ps %2, %1, %%zmm%c0" ::"i"(kFirst + Sum), "v"(multiplier.raw),
                 "v"(offset.raw));
  }
  template <int From>
  HWY_INLINE I32 rounded() const {
    I32 x;
    asm volatile("vcvtps2dq %%zmm%c1, %0" : "=v"(x.raw) : "i"(kFirst + From));
    return x;
  }
  /// AnyBytes::step.
  template <int Sum>
  HWY_INLINE void step(I32 a, I32 w) {
    asm volatile("vpdpbusd %2, %1, %%zmm%c0" ::"i"(kFirst + Sum), "v"(a.raw), "v"(w.raw));
  }
  template <int Sum, int Weights>
  HWY_INLINE void step(I32 a) {
    asm volatile("vpdpbusd %%zmm%c2, %1, %%zmm%c0" ::"i"(kFirst + Sum), "v"(a.raw),
                 "i"(kFirst + Weights));
  }
  /// A step on the lower half of the lanes, which takes Zen 4 half the time. The rest are lost.
  template <int Sum>
  HWY_INLINE void step_lower_half(I32 a, I32 w) {
    asm volatile("vpdpbusd %t2, %t1, %%ymm%c0" ::"i"(kFirst + Sum), "v"(a.raw), "v"(w.raw));
  }
};

#else

/// The same in plain C++, where the compiler chooses the registers.
template <int Count>
class ReservedRegisters {
 public:
  template <int To>
  HWY_INLINE void load(const void* from) {
    set<To>(load_words(from));
  }
  template <int From>
  HWY_INLINE void store(void* to) const {
    hn::StoreU(get<From>(), kI32, static_cast<int32_t*>(to));
  }
  template <int To>
  HWY_INLINE void set(I32 x) {
    vectors_[To] = x;
  }
  template <int To>
  HWY_INLINE void set_difference(I32 a, I32 b) {
    set<To>(hn::Sub(a, b));
  }
  template <int From>
  HWY_INLINE I32 get() const {
    return vectors_[From];
  }
  template <int From>
  HWY_INLINE F32 as_floats() const {
    return hn::ConvertTo(kF32, get<From>());
  }
  template <int Sum>
  HWY_INLINE void scale(F32 multiplier, [[maybe_unused]] F32 offset) {
    const F32 x = hn::BitCast(kF32, finished(get<Sum>()));
    const F32 scaled = HWY_NATIVE_FMA ? hn::MulAdd(x, multiplier, offset)
                                      : hn::Mul(hn::Sub(x, hn::Set(kF32, kQuadOrigin)), multiplier);
    set<Sum>(hn::BitCast(kI32, scaled));
  }
  template <int From>
  HWY_INLINE I32 rounded() const {
    return finished(round_to_int(hn::BitCast(kF32, get<From>())));
  }
  template <int Sum>
  HWY_INLINE void step(I32 a, I32 w) {
    set<Sum>(finished(PairSafeBytes::step(get<Sum>(), a, w)));
  }
  template <int Sum, int Weights>
  HWY_INLINE void step(I32 a) {
    step<Sum>(a, get<Weights>());
  }
  template <int Sum>
  HWY_INLINE void step_lower_half(I32 a, I32 w) {
    step<Sum>(a, w);
    set<Sum>(hn::IfThenElseZero(hn::FirstN(kI32, kLanes / 2), get<Sum>()));
  }

 private:
  I32 vectors_[Count];
};

#endif

}  // namespace qatc::runtime::QATC_ISA
HWY_AFTER_NAMESPACE();
