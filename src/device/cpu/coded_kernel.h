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
    for_format(op.weight.format).prepare_row(op, row, operands);
  }
  static void multiply(const LinearTask& task) { for_format(task.op.weight.format).multiply(task); }

 private:
  struct Functions {
    decltype(CodedKernelSet::prepare_row) prepare_row;
    decltype(CodedKernelSet::multiply) multiply;
  };

  template <typename Arithmetic>
  static constexpr Functions kWith = {CodedInput<V, Arithmetic>::prepare_row,
                                      Strips<V, CodedProduct<V, Arithmetic>>::multiply};

  static Functions for_format(WeightFormat format) {
    using enum WeightFormat;
    using enum ScaleKind;
    if (format == kInt4Compact) return kWith<ByteArithmetic<V>>;
    if (format == kFp8Group128) return kWith<Fp8Arithmetic<V>>;
    if (format == kInt4Offset) return kWith<ShortArithmetic<V, 4, kHalfWithOffset>>;
    if (format == kInt5Offset) return kWith<ShortArithmetic<V, 5, kHalfWithOffset>>;
    if (format == kInt6Group16) return kWith<ShortArithmetic<V, 6, kHalf>>;
    return code_bits(format) == 4 ? kWith<ShortArithmetic<V, 4>> : kWith<ShortArithmetic<V, 8>>;
  }
};

// `Isa` is as Simd needs it, and also has the functions of X86Coded.
template <typename Isa>
inline constexpr CodedKernelSet kCodedKernelSetFor = {
    .strip_outputs = kStripVectors * Simd<Isa>::kLanes,
    .prepare_row = CodedKernel<Simd<Isa>>::prepare_row,
    .multiply = CodedKernel<Simd<Isa>>::multiply,
    .quantise_row = QuantiseKernel<Simd<Isa>>::quantise_row,
};

}  // namespace plimsoll::cpu
