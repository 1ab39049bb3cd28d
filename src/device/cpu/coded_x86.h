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

  PLIMSOLL_INLINE static Floats from_fp16(Halves halves) {
    Floats floats;
    asm("vcvtph2ps %1, %0" : "=v"(floats) : "v"(halves));
    return floats;
  }
};

}  // namespace plimsoll::cpu
