#pragma once

// The kernels for coded weights, compiled once for each instruction set in coded_kernels_*.cc. The
// rules of kernel_set.h hold for them too.

#include "device/cpu/coded_panels.h"
#include "device/cpu/kernel_set.h"

namespace plimsoll::cpu {

// One slice of one row of a product's input, as [slice][row].
template <typename Value>
struct CodedOperands {
  static constexpr int kMostGroups = kSliceColumns / (sizeof(Value) == 2 ? 16 : 32);

  Value values[kSliceColumns];
  float steps[kMostGroups];  // what a value of 1 stands for
  float sums[kMostGroups];   // of the values, to be multiplied by the weights' zeros or offsets
};

constexpr int64_t coded_operands_bytes(WeightFormat format) {
  if (format == WeightFormat::kInt4Compact) return sizeof(CodedOperands<int8_t>);
  if (format == WeightFormat::kFp8Group128) return sizeof(CodedOperands<float>);
  return sizeof(CodedOperands<int16_t>);
}

// fit_range(), for kernels. They may not include it, since they compile its search for themselves.
GroupScale fit_range_of_group(WeightFormat format, float lowest, float highest);

struct CodedKernelSet {
  int strip_outputs;

  void (*prepare_row)(const LinearOp& op, int row, std::byte* operands);
  void (*multiply)(const LinearTask& task);
  void (*quantise_row)(const Matrix& matrix, int row, const Bf16* weights);
};

extern const CodedKernelSet kPortableCodedKernels;
#ifdef __x86_64__
extern const CodedKernelSet kAvx2CodedKernels;
extern const CodedKernelSet kAvx2VnniCodedKernels;
extern const CodedKernelSet kAvx512CodedKernels;
extern const CodedKernelSet kAvx512VnniCodedKernels;
#endif

}  // namespace plimsoll::cpu
