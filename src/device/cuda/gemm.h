#pragma once

#include <memory>
#include <span>

#include "device/cuda/context.h"
#include "device/cuda/foreign_meter.h"

namespace plimsoll::gpu {

// Large products, through cuBLASLt. One kernel is chosen for each bucket of rows, which bounds both
// the time spent choosing and the modules that get loaded.
class Gemm {
 public:
  Gemm(const Context& context, ForeignMeter& meter);
  ~Gemm();

  // The op has no norm and no SwiGLU, and no bias if it stores floats. Its output rows are
  // `output_stride` values apart. The context is current.
  void run(cudaStream_t stream, const LinearOp& op, int output_stride,
           std::span<std::byte> workspace);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace plimsoll::gpu
