#pragma once

#include "device/cpu/coded_kernel_set.h"

namespace plimsoll::cpu {

std::unique_ptr<WeightWriter> open_writer(const CodedKernelSet& kernels, int64_t staging_bytes);

}  // namespace plimsoll::cpu
