#pragma once

#include <memory>
#include <optional>
#include <span>

#include "device/cuda/context.h"
#include "device/cuda/foreign_meter.h"
#include "device/cuda/hopper_product.h"
#include "device/cuda/kernels.h"

namespace plimsoll::gpu {

// Large products of bf16: through cuBLASLt where the context may use it, and else through our own
// kernels. One of cuBLASLt's is chosen for each bucket of rows, which bounds both the time spent
// choosing and the modules that get loaded.
class Gemm {
 public:
  Gemm(const Context& context, ForeignMeter& meter);
  ~Gemm();

  // The op has no norm and no SwiGLU, and no bias if it stores floats. Its output rows are
  // `output_stride` values apart. The context is current.
  void run(const Queue& queue, const LinearOp& op, int output_stride,
           std::span<std::byte> workspace);

  bool has_library() const { return parts_ != nullptr; }
  // Null on other GPUs.
  HopperProducts* hopper() { return hopper_ ? &*hopper_ : nullptr; }

 private:
  struct Parts;
  const int multiprocessors_;
  std::optional<HopperProducts> hopper_;
  std::unique_ptr<Parts> parts_;  // null without cuBLASLt
};

}  // namespace plimsoll::gpu
