#pragma once

// The launchers of our kernels. Each queues its work and returns.

#include <cuda_runtime_api.h>

#include "device/cuda/device_batch.h"
#include "device/tower_operations.h"

namespace plimsoll::gpu {

struct Queue {
  cudaStream_t stream = nullptr;
  // A kernel starts while the one before it is still finishing.
  bool overlaps_kernels = false;
};

void launch_embed(const Queue& queue, const DeviceBatch& batch, const EmbedOp& op);
void launch_coded_embed(const Queue& queue, const DeviceBatch& batch, const EmbedOp& op);
void launch_gather(const Queue& queue, const DeviceBatch& batch, const GatherOp& op);

// The whole of a LinearOp of up to kSkinnyRows rows. The input of a reordered matrix is prepared.
void launch_skinny_linear(const Queue& queue, const LinearOp& op);
void launch_coded_skinny_linear(const Queue& queue, const LinearOp& op);
// All but the norm of a larger one.
void launch_coded_tiled_linear(const Queue& queue, const LinearOp& op, int multiprocessors,
                               std::span<std::byte> workspace);
// As Gemm::run(). Preparing is once in each context.
void prepare_dense_product();
void launch_dense_product(const Queue& queue, const LinearOp& op, int output_stride,
                          int multiprocessors, std::span<std::byte> workspace);
// What goes around a Gemm's product. Preparing applies the norm and the order of the columns.
void launch_prepare_input(const Queue& queue, const LinearOp& op, Bf16* output);
// The same for FP8 x FP8: rows like those of the weights' codes, and a scale for each.
void launch_round_input(const Queue& queue, const LinearOp& op, std::byte* codes, float* scales);
void launch_expand(const Queue& queue, const Matrix& matrix, int first_row, int row_count,
                   Bf16* output);
void launch_swiglu(const Queue& queue, const Bf16* gate_up, int rows, int width, Bf16* output);
void launch_add_bias(const Queue& queue, float* values, int rows, int width, const Bf16* bias);

// The whole of an ExpertsOp, as ExpertsWorkspace::is_direct decides.
void launch_direct_experts(const Queue& queue, const ExpertsOp& op, Bf16* gated);
void launch_grouped_experts(const Queue& queue, const ExpertsOp& op, std::byte* workspace);

// Room for the results of split contexts.
struct PartialAttention {
  float* means = nullptr;
  float* log_sums = nullptr;
};

// The whole of an AttentionOp for segments of one row.
void launch_decode_attention(const Queue& queue, const DeviceBatch& batch, const AttentionOp& op,
                             const PartialAttention& partials);
// For the other segments. The first normalises and turns q in place, and puts k and v in the cache.
void launch_rope_and_cache(const Queue& queue, const DeviceBatch& batch, const AttentionOp& op);
// Preparing is once in each context.
void prepare_attention(const AttentionShape& shape);
void launch_prefill_attention(const Queue& queue, const DeviceBatch& batch, const AttentionOp& op);
void prepare_hopper_attention(const AttentionShape& shape);
void launch_hopper_attention(const Queue& queue, const DeviceBatch& batch, const AttentionOp& op,
                             int multiprocessors, const PartialAttention& partials);
// For every row.
void launch_attention_gate(const Queue& queue, const AttentionOp& op);

// What the kernels of a DeltaOp hand on.
struct DeltaBuffers {
  Bf16* convolved = nullptr;       // [rows, convolved_width()], with q and k normalised
  float2* rates = nullptr;         // [rows, value_heads]: the decay's logarithm, and sigmoid(b)
  float* chunk_decays = nullptr;   // [rows, value_heads]: that logarithm, summed through the chunk
  Bf16* chunk_matrices = nullptr;  // [rows, value_heads, 2, kDeltaChunkRows]
};

// The whole of a DeltaOp.
void launch_delta(const Queue& queue, const DeviceBatch& batch, const DeltaOp& op,
                  const DeltaBuffers& buffers);
// The recurrence of its segments of several rows. Preparing is once in each context.
void prepare_delta_chunks();
void launch_delta_chunks(const Queue& queue, const DeviceBatch& batch, const DeltaOp& op,
                         const DeltaBuffers& buffers);

void launch_on_rows(const Queue& queue, const PatchifyOp& op);
void launch_on_rows(const Queue& queue, const AddPositionsOp& op);
void launch_on_rows(const Queue& queue, const NormOp& op);
void launch_on_rows(const Queue& queue, const GeluOp& op);
void launch_on_rows(const Queue& queue, const MoveRowsOp& op);
// The whole of a PatchAttentionOp. Preparing is once in each context.
void prepare_patch_attention(int head_size);
void launch_patch_attention(const Queue& queue, const PatchAttentionOp& op);

// From pinned memory, as WeightWriter says.
void launch_pack(cudaStream_t stream, const Matrix& matrix, const CodedArea& area,
                 const std::byte* buffer);
void launch_quantise(cudaStream_t stream, const Matrix& matrix, int first_row, int row_count,
                     const Bf16* buffer);

void launch_pick(const Queue& queue, const DeviceBatch& batch, const PickOp& op);

// Reads memory as fast as the GPU can, and almost never writes the one word at `sink`.
void launch_read(const Queue& queue, std::span<const std::byte> memory, int multiprocessors,
                 std::byte* sink);

}  // namespace plimsoll::gpu
