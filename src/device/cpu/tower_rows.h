#pragma once

// A vision tower's operations that work on each row by itself.

#include "device/cpu/processor.h"
#include "device/tower_operations.h"

namespace plimsoll::cpu {

void run_on_rows(const Processor& processor, const PatchifyOp& op);
void run_on_rows(const Processor& processor, const AddPositionsOp& op);
void run_on_rows(const Processor& processor, const NormOp& op);
void run_on_rows(const Processor& processor, const GeluOp& op);
void run_on_rows(const Processor& processor, const MoveRowsOp& op);

}  // namespace plimsoll::cpu
