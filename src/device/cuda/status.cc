#include "device/cuda/status.h"

#include "base/error.h"

namespace plimsoll::gpu {
namespace {

[[noreturn]] void fail_while(const char* doing, const char* reason, bool is_out_of_memory) {
  fail(is_out_of_memory ? ErrorKind::kUnavailable : ErrorKind::kInternal,
       "the GPU failed while {}: {}", doing, reason);
}

}  // namespace

const char* describe(CUresult status) {
  const char* text = nullptr;
  cuGetErrorString(status, &text);
  return text != nullptr ? text : "an unknown driver error";
}

void check(CUresult status, const char* doing) {
  if (status == CUDA_SUCCESS) return;
  fail_while(doing, describe(status), status == CUDA_ERROR_OUT_OF_MEMORY);
}

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  fail_while(doing, cudaGetErrorString(status), status == cudaErrorMemoryAllocation);
}

}  // namespace plimsoll::gpu
