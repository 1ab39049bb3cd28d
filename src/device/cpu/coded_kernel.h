#pragma once

#include "device/cpu/coded_input.h"
#include "device/cpu/coded_product.h"
#include "device/cpu/quantise_kernel.h"
#include "device/cpu/strips.h"

namespace plimsoll::cpu {

template <typename V>
class CodedKernel {
 public:
  static void prepare_row(const LinearOp& op, int row, std::byte* operands) {
    if (op.weight.format == WeightFormat::kFp8Group128) {
      CodedInput<V, Floats>::prepare_row(op, row, operands);
    } else if (code_bits(op.weight.format) == 8) {
      CodedInput<V, Bytes>::prepare_row(op, row, operands);
    } else {
      CodedInput<V, Nibbles>::prepare_row(op, row, operands);
    }
  }

  static void multiply(const LinearTask& task) {
    if (task.op.weight.format == WeightFormat::kFp8Group128) {
      Strips<V, CodedProduct<V, Floats>>::multiply(task);
    } else if (code_bits(task.op.weight.format) == 8) {
      Strips<V, CodedProduct<V, Bytes>>::multiply(task);
    } else {
      Strips<V, CodedProduct<V, Nibbles>>::multiply(task);
    }
  }

 private:
  using Floats = Fp8Arithmetic<V>;
  using Bytes = ShortArithmetic<V, 8>;
  using Nibbles = ShortArithmetic<V, 4>;
};

// `Isa` is as Simd needs it, and also has add_short_products() and from_fp16().
template <typename Isa>
inline constexpr CodedKernelSet kCodedKernelSetFor = {
    .strip_outputs = kStripVectors * Simd<Isa>::kLanes,
    .prepare_row = CodedKernel<Simd<Isa>>::prepare_row,
    .multiply = CodedKernel<Simd<Isa>>::multiply,
    .quantise_row = QuantiseKernel<Simd<Isa>>::quantise_row,
};

}  // namespace plimsoll::cpu
