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

  // In two halves of 16 bits.
  PLIMSOLL_INLINE static Words add_byte_products(Words a, Words b, Words sum) {
    using Shorts = int16_t __attribute__((vector_size(sizeof(Words))));
    using UnsignedShorts = uint16_t __attribute__((vector_size(sizeof(Words))));
    const auto low = [](Words bytes) { return Shorts(UnsignedShorts(bytes) << 8) >> 8; };
    const auto high = [](Words bytes) { return Shorts(bytes) >> 8; };
    return Words(Shorts(sum) + low(a) * low(b) + high(a) * high(b));
  }

  PLIMSOLL_INLINE static Words join_byte_sums(Words sums) {
    return add_short_products(sums, Words{} + 0x10001U, Words{});
  }

  template <typename Vector>
  PLIMSOLL_INLINE static Vector masked(Vector bits, Vector mask) {
    return bits & mask;
  }

  PLIMSOLL_INLINE static Words widen(Halves halves) {
    return __builtin_convertvector(halves, Words);
  }

  template <int kBytes>
  PLIMSOLL_INLINE static Words spread_upper_bits(const std::byte* from) {
    using Lane = std::conditional_t<kBytes == 1, uint8_t, uint16_t>;
    using Stored [[gnu::vector_size(4 * kBytes)]] = Lane;
    Stored stored;
    std::memcpy(&stored, from, sizeof(stored));
    const Words words = {stored[0], stored[1], stored[2], stored[3]};
    return words | (words << (16 - 4 * kBytes));
  }

  PLIMSOLL_INLINE static void store_low_bytes(void* to, Words words) {
    using Bytes = uint8_t __attribute__((vector_size(4)));
    const Bytes bytes = __builtin_convertvector(words, Bytes);
    std::memcpy(to, &bytes, sizeof(bytes));
  }

  // For finite values.
  PLIMSOLL_INLINE static Floats from_fp16(Halves halves) {
    const Words bits = widen(halves);
    const auto normal = Floats(((bits & 0x7fffU) << 13) + (112U << 23));
    const Floats size = normal < 0x1p-14F ? 2 * normal - 0x1p-14F : normal;
    return Floats(Words(size) | (bits >> 15 << 31));
  }
};

}  // namespace

constinit const CodedKernelSet kPortableCodedKernels = kCodedKernelSetFor<Portable>;

}  // namespace plimsoll::cpu
