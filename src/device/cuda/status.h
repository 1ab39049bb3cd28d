#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

namespace plimsoll::gpu {

// These throw an Error that says what was being done: kUnavailable when memory ran out.
void check(CUresult status, const char* doing);
void check(cudaError_t status, const char* doing);

const char* describe(CUresult status);

}  // namespace plimsoll::gpu
