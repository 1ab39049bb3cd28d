#include "device/cpu/experts.h"

#include "base/error.h"

namespace plimsoll::cpu {

int64_t experts_workspace_bytes(const ExpertsOp& /*op*/, const KernelSet& /*kernels*/,
                                int /*thread_count*/) {
  fail_input("the CPU has no kernels for experts");
}

void run_experts(const Processor& processor, const ExpertsOp& op, std::byte* /*workspace*/) {
  experts_workspace_bytes(op, processor.kernels, processor.team.size());
}

}  // namespace plimsoll::cpu
