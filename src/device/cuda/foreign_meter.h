#pragma once

#include <cstdint>
#include <utility>

#include "base/byte_size.h"
#include "device/cuda/context.h"

namespace plimsoll::gpu {

// Adds up what the driver takes by itself during calls that may load kernels or record graphs. Only
// differences count, so whatever else lives in the process stays out of it.
class ForeignMeter {
 public:
  explicit ForeignMeter(const Context& context)
      : context_(context), gpu_(context.gpu()), is_exact_(gpu_.sees_own_process()) {}

  // Calls may nest.
  template <typename Call>
  void around(Call&& call) {
    const auto stillness = context_.hold_still();
    const int64_t earlier_bytes = measured_bytes_;
    const int64_t before_bytes = gpu_.process_bytes();
    std::forward<Call>(call)();
    const int64_t growth_bytes = gpu_.process_bytes() - before_bytes;
    // No module or graph is this large: a neighbour, or another thread, has moved the figure.
    const int64_t plausible_bytes = is_exact_ ? 512 * kMiB : 24 * kMiB;
    const bool is_ours = growth_bytes >= 0 && growth_bytes <= plausible_bytes;
    measured_bytes_ = is_ours ? earlier_bytes + growth_bytes : measured_bytes_;
  }

  int64_t measured_bytes() const { return measured_bytes_; }

 private:
  const Context& context_;
  const Gpu& gpu_;
  const bool is_exact_;
  int64_t measured_bytes_ = 0;
};

}  // namespace plimsoll::gpu
