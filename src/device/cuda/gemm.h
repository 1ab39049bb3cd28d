#pragma once

#include <memory>
#include <span>

#include "device/cuda/context.h"
#include "device/cuda/foreign_meter.h"
#include "device/cuda/kernels.h"

namespace plimsoll::gpu {

// Large products, through cuBLASLt where the context may use it. One kernel is chosen for each
// bucket of rows, which bounds both the time spent choosing and the modules that get loaded.
class Gemm {
 public:
  Gemm(const Context& context, ForeignMeter& meter);
  ~Gemm();

  // The op has no norm and no SwiGLU, and no bias if it stores floats. Its output rows are
  // `output_stride` values apart. The context is current.
  void run(const Queue& queue, const LinearOp& op, int output_stride,
           std::span<std::byte> workspace);

 private:
  struct Parts;
  const int multiprocessors_;
  std::unique_ptr<Parts> parts_;  // null without cuBLASLt
};

}  // namespace plimsoll::gpu
