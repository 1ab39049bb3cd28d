#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "device/cpu/coded_kernel.h"

namespace plimsoll::cpu {
namespace {

struct Portable : Vectors128 {
  using Operand = float;
  static constexpr int kRegisters = 16;

  PLIMSOLL_INLINE static Floats multiply_add(Floats a, Floats b, Floats sum) { return a * b + sum; }

  PLIMSOLL_INLINE static Words add_short_products(Words a, Words b, Words sum) {
#ifdef __SSE2__
    return sum + Words(_mm_madd_epi16(__m128i(a), __m128i(b)));
#else
    const auto high = [](Words pairs) { return Signed<Words>(pairs) >> 16; };
    return sum + Words(high(a << 16) * high(b << 16) + high(a) * high(b));
#endif
  }

  // For finite values.
  PLIMSOLL_INLINE static Floats from_fp16(Halves halves) {
    const Words bits = __builtin_convertvector(halves, Words);
    const auto normal = Floats(((bits & 0x7fffU) << 13) + (112U << 23));
    const Floats size = normal < 0x1p-14F ? 2 * normal - 0x1p-14F : normal;
    return Floats(Words(size) | (bits >> 15 << 31));
  }
};

}  // namespace

constinit const CodedKernelSet kPortableCodedKernels = kCodedKernelSetFor<Portable>;

}  // namespace plimsoll::cpu
