#pragma once

#include "device/cpu/coded_kernel.h"

namespace plimsoll::cpu {

enum class Vnni { kNone, kVex, kEvex };

// The instructions for coded weights, which are spelled the same at every width of vector. They are
// in assembly since, given intrinsics, g++ moves a tile's sums between registers and spills some.
template <typename Vectors, Vnni kVnni>
struct X86Coded : Vectors {
  using Floats = typename Vectors::Floats;
  using Words = typename Vectors::Words;
  using Halves = typename Vectors::Halves;
  using Operand = float;

  static constexpr int kRegisters = sizeof(Floats) == 64 ? 32 : 16;

  PLIMSOLL_INLINE static Floats multiply_add(Floats a, Floats b, Floats sum) {
    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
  }

  PLIMSOLL_INLINE static Words add_short_products(Words a, Words b, Words sum) {
    if constexpr (kVnni == Vnni::kEvex) {
      asm volatile("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    } else if constexpr (kVnni == Vnni::kVex) {
      asm volatile("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    } else {
      Words products;
      asm volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
                   : "+v"(sum), "=&v"(products)
                   : "v"(a), "v"(b));
    }
    return sum;
  }

  // `a` is unsigned and `b` signed.
  PLIMSOLL_INLINE static Words add_byte_products(Words a, Words b, Words sum) {
    if constexpr (kVnni == Vnni::kEvex) {
      asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    } else if constexpr (kVnni == Vnni::kVex) {
      asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    } else {
      Words products;
      asm volatile("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
                   : "+v"(sum), "=&v"(products)
                   : "v"(a), "v"(b));
    }
    return sum;
  }

  PLIMSOLL_INLINE static Words join_byte_sums(Words sums) {
    if constexpr (kVnni == Vnni::kNone) {
      static constexpr Words kOnes = Words{} + 0x10001U;
      asm("vpmaddwd %2, %1, %0" : "=v"(sums) : "v"(sums), "vm"(kOnes));
    }
    return sums;
  }

  // The mask stays in memory where a tile has no register to spare.
  template <typename Vector>
  PLIMSOLL_INLINE static Vector masked(Vector bits, const Vector& mask) {
    if constexpr (kRegisters > 16) {
      return bits & mask;
    } else {
      asm volatile("vpand %1, %0, %0" : "+x"(bits) : "m"(mask));
      return bits;
    }
  }

  PLIMSOLL_INLINE static Words widen(Halves halves) {
    Words words;
    asm("vpmovzxwd %1, %0" : "=v"(words) : "v"(halves));
    return words;
  }

  // Each lane has kBytes in memory. The two halves of those go to the two halves of the lane, with
  // anything above them.
  template <int kBytes>
  PLIMSOLL_INLINE static Words spread_upper_bits(const std::byte* from) {
    const auto& bytes = *reinterpret_cast<const std::byte(*)[kBytes * sizeof(Words) / 4]>(from);
    Words words;
    if constexpr (kBytes == 2) {
      asm("vpmovzxbw %1, %0" : "=v"(words) : "m"(bytes));
      return words;
    } else {
      asm("vpmovzxbd %1, %0" : "=v"(words) : "m"(bytes));
      return words | (words << 12);
    }
  }

  PLIMSOLL_INLINE static void store_low_bytes(void* to, Words words) {
    if constexpr (sizeof(Words) == 64) {
      asm("vpmovdb %1, %x0" : "=v"(words) : "v"(words));
    } else {
      asm("vpshufb %2, %1, %0" : "=x"(words) : "x"(words), "x"(Words{} + 0x0c080400U));
      asm("vpermd %1, %2, %0" : "=x"(words) : "x"(words), "x"(Words{0, 4}));
    }
    std::memcpy(to, &words, sizeof(Words) / 4);
  }

  PLIMSOLL_INLINE static Floats from_fp16(Halves halves) {
    Floats floats;
    asm("vcvtph2ps %1, %0" : "=v"(floats) : "v"(halves));
    return floats;
  }
};

}  // namespace plimsoll::cpu
