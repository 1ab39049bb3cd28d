#pragma once

#include "device/cuda/kernels.h"

namespace plimsoll::gpu {

// Once in each context.
void prepare_one_row_linear();

// Queues the whole of a LinearOp, if it has one row and that fits in shared memory. The input of a
// reordered matrix is prepared.
bool try_one_row_linear(const Queue& queue, const LinearOp& op, int multiprocessors);

}  // namespace plimsoll::gpu
