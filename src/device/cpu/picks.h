#pragma once

#include "device/cpu/processor.h"

namespace plimsoll::cpu {

int64_t pick_workspace_bytes(const PickOp& op, int thread_count);
// `results` has one entry for each pick of the batch.
void run_picks(const Processor& processor, const Batch& batch, const PickOp& op,
               std::byte* workspace, TokenId* slots, PickResult* results);

}  // namespace plimsoll::cpu
