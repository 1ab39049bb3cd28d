#include "device/cpu/delta.h"

#include "base/error.h"

namespace plimsoll::cpu {

void check_delta_shape(const DeltaShape& /*shape*/) {
  fail_input("the CPU has no kernels for Gated DeltaNet");
}

int64_t delta_workspace_bytes(const DeltaOp& /*op*/, int /*thread_count*/) {
  return 0;
}

void run_delta(const Processor& /*processor*/, const Batch& /*batch*/, const DeltaOp& op,
               std::byte* /*workspace*/) {
  check_delta_shape(op.shape);
}

}  // namespace plimsoll::cpu
