#pragma once

// The launchers of our kernels. Each queues its work and returns.

#include <cuda_runtime_api.h>

#include "device/cuda/device_batch.h"

namespace plimsoll::gpu {

struct Queue {
  cudaStream_t stream = nullptr;
  // Hopper's dependent launch: a kernel starts while the one before it is still finishing.
  bool overlaps_kernels = false;
};

void launch_embed(const Queue& queue, const DeviceBatch& batch, const EmbedOp& op);
void launch_gather(const Queue& queue, const DeviceBatch& batch, const GatherOp& op);

// The whole of a LinearOp of up to kSkinnyRows rows.
void launch_skinny_linear(const Queue& queue, const LinearOp& op);
// The parts of a larger one that are not the product.
void launch_rms_norm(const Queue& queue, const Bf16* input, int rows, int width, RmsNorm norm,
                     Bf16* output);
void launch_swiglu(const Queue& queue, const Bf16* gate_up, int rows, int width, Bf16* output);
void launch_add_bias(const Queue& queue, float* values, int rows, int width, const Bf16* bias);

// Normalises and turns q in place, and puts k and v in the cache.
void launch_rope_and_cache(const Queue& queue, const DeviceBatch& batch, const AttentionOp& op);
// Once in each context.
void prepare_attention(int head_size);
void launch_attention(const Queue& queue, const DeviceBatch& batch, const AttentionOp& op,
                      Bf16* partial_outputs, float* partial_log_sums);

void launch_pick(const Queue& queue, const DeviceBatch& batch, const PickOp& op);

// Reads memory as fast as the GPU can, and almost never writes the one word at `sink`.
void launch_read(const Queue& queue, std::span<const std::byte> memory, int multiprocessors,
                 std::byte* sink);

}  // namespace plimsoll::gpu
