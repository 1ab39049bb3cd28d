#pragma once

#include <cuda_bf16.h>

#include <bit>

#include "device/cuda/instructions.cuh"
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

// In the current context.
template <typename... Parameters>
void allow_shared_bytes(void (*kernel)(Parameters...), int bytes) {
  cudaFunction_t function = nullptr;
  check(cudaGetFuncBySymbol(&function, reinterpret_cast<const void*>(kernel)), "loading a kernel");
  check(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes),
        "loading a kernel");
}

__device__ inline float widen(Bf16 value) {
  return __uint_as_float(uint32_t{value.bits} << 16);
}

__device__ inline Bf16 narrow(float value) {
  return {__bfloat16_as_ushort(__float2bfloat16_rn(value))};
}

__device__ inline __nv_bfloat162 as_pair(uint32_t bits) {
  return reinterpret_cast<const __nv_bfloat162&>(bits);
}

__device__ inline uint32_t bits_of(__nv_bfloat162 pair) {
  return reinterpret_cast<const uint32_t&>(pair);
}

__device__ inline uint32_t narrow_pair(float first, float second) {
  return bits_of(__floats2bfloat162_rn(first, second));
}

// A thread's place in the operands of multiply_add(). A sum does not care about the order of its
// terms, so a lane may feed it 8 neighbouring columns of both, straight from row-major memory.
inline constexpr int kLanesPerRow = 4;
inline constexpr int kTileRows = 8;
inline constexpr int kStepColumns = 32;

struct Lane {
  int warp = threadIdx.x / kWarpThreads;
  int row = threadIdx.x % kWarpThreads / kLanesPerRow;
  int column = threadIdx.x % kLanesPerRow;
};

__device__ inline void multiply_add(float (&sums)[4], uint4 low, uint4 high, uint4 b) {
  multiply_add(sums, low.x, high.x, low.y, high.y, b.x, b.y);
  multiply_add(sums, low.z, high.z, low.w, high.w, b.z, b.w);
}

__device__ inline uint4 load_words(const void* address) {
  return *static_cast<const uint4*>(address);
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

__device__ inline float sigmoid(float value) {
  return __fdividef(1, 1 + __expf(-value));
}

__device__ inline float silu(float value) {
  return __fdividef(value, 1 + __expf(-value));
}

__device__ inline TokenId token_of(TokenId token_or_slot, const TokenId* slots) {
  return token_or_slot < 0 ? slots[~token_or_slot] : token_or_slot;
}

// Within each run of kLanes lanes.
template <int kLanes = kWarpThreads, typename Value>
__device__ Value warp_sum(Value value) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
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
