#pragma once

#include <cuda_bf16.h>

#include "device/cuda/kernels.h"
#include "device/cuda/status.h"

namespace plimsoll::gpu {

inline constexpr int kWarpThreads = 32;
inline constexpr unsigned kAllLanes = 0xffffffffU;

template <typename... Parameters, typename... Arguments>
void launch(const Queue& queue, void (*kernel)(Parameters...), dim3 grid, dim3 block,
            size_t shared_bytes, const Arguments&... arguments) {
  cudaLaunchAttribute overlap{};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{grid,         block,    shared_bytes,
                                  queue.stream, &overlap, queue.overlaps_kernels ? 1U : 0U};
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel");
}

// Every kernel calls this before it reads what another kernel wrote, or writes anything. Until
// then it may read only weights and the batch. Activations are never marked __restrict__, since
// the compiler could then move their loads above this.
__device__ inline void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ inline float widen(Bf16 value) {
  return __uint_as_float(uint32_t{value.bits} << 16);
}

__device__ inline Bf16 narrow(float value) {
  return {__bfloat16_as_ushort(__float2bfloat16_rn(value))};
}

// Values that are loaded and stored with one instruction.
template <int kCount>
struct alignas(kCount * sizeof(Bf16)) Bf16Vector {
  Bf16 values[kCount];
};
inline constexpr int kVectorValues = 8;
using Bf16x8 = Bf16Vector<kVectorValues>;

template <int kCount = kVectorValues>
__device__ Bf16Vector<kCount> load_vector(const Bf16* address) {
  return *reinterpret_cast<const Bf16Vector<kCount>*>(address);
}

template <int kCount>
__device__ void store_vector(Bf16* address, const Bf16Vector<kCount>& vector) {
  *reinterpret_cast<Bf16Vector<kCount>*>(address) = vector;
}

__device__ inline float silu(float value) {
  return __fdividef(value, 1 + __expf(-value));
}

template <typename Value>
__device__ Value warp_sum(Value value) {
#pragma unroll
  for (int distance = kWarpThreads / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(kAllLanes, value, distance);
  }
  return value;
}

// For every thread of a one-dimensional block.
template <typename Value>
__device__ Value block_sum(Value value) {
  __shared__ Value warp_sums[kWarpThreads];
  const unsigned lane = threadIdx.x % kWarpThreads;
  value = warp_sum(value);
  __syncthreads();  // an earlier call may still be reading
  if (lane == 0) warp_sums[threadIdx.x / kWarpThreads] = value;
  __syncthreads();
  return warp_sum(lane < blockDim.x / kWarpThreads ? warp_sums[lane] : Value{0});
}

}  // namespace plimsoll::gpu
