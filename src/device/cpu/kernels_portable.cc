#include "device/cpu/kernel_bodies.h"

namespace plimsoll::cpu {
namespace {

// The compiler's own vectors: SSE2 on x86-64, and NEON on aarch64.
struct Portable : Vectors128 {
  using Operand = float;
  static constexpr int kRegisters = 16;

  PLIMSOLL_INLINE static Floats multiply_add(Floats a, Floats b, Floats sum) { return a * b + sum; }
};

}  // namespace

constinit const KernelSet kPortableKernels = kKernelSetFor<Portable>;

}  // namespace plimsoll::cpu
