// Paged attention through FlashInfer's tensor-core kernel, which also decodes, since its plain
// decode kernel takes only some group sizes. FlashInfer's headers are no stable interface, and
// this is the one file that knows them. We plan the tiles ourselves, in device_batch.cc.

#include <flashinfer/attention/default_prefill_params.cuh>
#include <flashinfer/attention/prefill.cuh>
#include <flashinfer/attention/variants.cuh>

#include "device/cuda/kernel_tools.cuh"
#include "device/gpu_layout.h"

namespace plimsoll::gpu {
namespace {

using Element = __nv_bfloat16;
template <typename Cached>
using Params = flashinfer::BatchPrefillPagedParams<Element, Cached, Element, int32_t>;
// Without a window, the sliding variant sees everything.
using Variant = flashinfer::DefaultAttention<false, true, false, false>;

constexpr int kMmaSize = 16;
constexpr size_t kGeForceSharedBytes = 99 * 1024;

template <typename Cached, int kHeadSize, int kTilePairs, int kRowWarps, int kTokenWarps,
          int kTokenMmas>
struct Kernel {
  using Traits = flashinfer::KernelTraits<
      flashinfer::MaskMode::kCausal, kTilePairs, kTilePairs / kRowWarps / kMmaSize, kTokenMmas,
      kHeadSize / kMmaSize, kHeadSize / kMmaSize, kRowWarps, kTokenWarps,
      flashinfer::PosEncodingMode::kNone, Element, Cached, Element, float, int32_t, Variant>;
  static constexpr size_t kSharedBytes = sizeof(typename Traits::SharedStoragePaged);
  static_assert(!Traits::IsInvalid() && kSharedBytes <= kGeForceSharedBytes);

  static auto function() {
    return flashinfer::BatchPrefillWithPagedKVCacheKernel<Traits, Params<Cached>>;
  }

  static void prepare() { allow_shared_bytes(function(), kSharedBytes); }

  static void run(const Queue& queue, Params<Cached> params, const AttentionTiles& tiles) {
    params.request_indices = const_cast<int32_t*>(tiles.segments);
    params.qo_tile_indices = const_cast<int32_t*>(tiles.row_tiles);
    params.kv_tile_indices = const_cast<int32_t*>(tiles.chunks);
    params.block_valid_mask = const_cast<bool*>(tiles.is_used);
    launch(queue, function(), dim3(tiles.count, 1, params.paged_kv.num_heads),
           dim3(kWarpThreads, kRowWarps, kTokenWarps), kSharedBytes, params);
  }
};

template <typename Cached, int kHeadSize>
using DecodeKernel = Kernel<Cached, kHeadSize, kDecodeTilePairs, 1, 4, kHeadSize == 256 ? 1 : 2>;
// For larger heads, a longer round of tokens spills registers to a stack.
template <typename Cached, int kHeadSize>
using PrefillKernel =
    Kernel<Cached, kHeadSize, prefill_tile_pairs(kHeadSize), 4, 1, kHeadSize == 64 ? 4 : 2>;

constexpr int kMergeWarps = 4;

// Joins the chunks of each decoded row, weighing each by its share of the softmax. A block has one
// head, and its warps take turns with the chunks.
template <int kHeadSize>
__global__ void merge_kernel(const Bf16* partial_outputs, const float* partial_log_sums,
                             const int32_t* chunk_offsets, const int32_t* row_offsets,
                             Bf16* output) {
  constexpr int kPerLane = kHeadSize / kWarpThreads;
  __shared__ float warp_sums[kMergeWarps][kHeadSize];
  __shared__ float warp_weights[kMergeWarps];
  const int first = chunk_offsets[blockIdx.x];
  const int end = chunk_offsets[blockIdx.x + 1];
  const int row = row_offsets[blockIdx.x];
  const int heads = gridDim.y;
  const int head = blockIdx.y;
  wait_for_earlier_kernels();
  if (first == end) return;

  float largest = -INFINITY;
  for (int chunk = first + threadIdx.x; chunk < end; chunk += kWarpThreads) {
    largest = fmaxf(largest, partial_log_sums[chunk * heads + head]);
  }
  for (int distance = kWarpThreads / 2; distance > 0; distance /= 2) {
    largest = fmaxf(largest, __shfl_xor_sync(kAllLanes, largest, distance));
  }
  float sums[kPerLane] = {};
  float weights = 0;
#pragma unroll 4
  for (int chunk = first + threadIdx.y; chunk < end; chunk += kMergeWarps) {
    const int64_t index = chunk * heads + head;
    const float weight = exp2f(partial_log_sums[index] - largest);
    const auto vector =
        load_vector<kPerLane>(partial_outputs + index * kHeadSize + threadIdx.x * kPerLane);
    weights += weight;
#pragma unroll
    for (int at = 0; at < kPerLane; ++at) sums[at] += weight * widen(vector.values[at]);
  }
#pragma unroll
  for (int at = 0; at < kPerLane; ++at)
    warp_sums[threadIdx.y][threadIdx.x * kPerLane + at] = sums[at];
  if (threadIdx.x == 0) warp_weights[threadIdx.y] = weights;
  __syncthreads();

  for (int channel = threadIdx.y * kWarpThreads + threadIdx.x; channel < kHeadSize;
       channel += kMergeWarps * kWarpThreads) {
    float sum = 0;
    float total_weight = 0;
    for (int warp = 0; warp < kMergeWarps; ++warp) {
      sum += warp_sums[warp][channel];
      total_weight += warp_weights[warp];
    }
    output[(int64_t{row} * heads + head) * kHeadSize + channel] = narrow(sum / total_weight);
  }
}

template <typename Cached>
Params<Cached> params_of(const DeviceBatch& batch, const AttentionOp& op) {
  const AttentionShape& shape = op.shape;
  const DeviceCacheGroup& group = batch.groups[op.cache_group];
  const int64_t head_elements = kBlockTokens * shape.head_size;
  const int64_t strides[] = {2 * shape.kv_heads * head_elements, head_elements, shape.head_size};
  auto* const keys = reinterpret_cast<Cached*>(op.pages);

  Params<Cached> params;
  params.paged_kv = flashinfer::paged_kv_t<Cached, int32_t>(
      shape.kv_heads, kBlockTokens, shape.head_size, batch.segment_count,
      flashinfer::QKVLayout::kHND, keys, keys + shape.kv_heads * head_elements, strides,
      const_cast<int32_t*>(batch.pages), const_cast<int32_t*>(group.page_offsets),
      const_cast<int32_t*>(group.last_page_tokens));
  params.q = reinterpret_cast<Element*>(op.qkv);
  params.q_indptr = const_cast<int32_t*>(batch.row_offsets);
  params.q_stride_n = shape.qkv_width();
  params.q_stride_h = shape.q_stride();
  params.num_qo_heads = shape.heads;
  params.group_size = flashinfer::uint_fastdiv(shape.heads / shape.kv_heads);
  params.window_left = shape.window_tokens - 1;  // -1 means none
  params.sm_scale = 1 / std::sqrt(static_cast<float>(shape.head_size));
  params.kv_chunk_size_ptr = const_cast<int32_t*>(group.chunk_tokens);
  return params;
}

template <typename Cached, int kHeadSize>
void attend(const Queue& queue, const DeviceBatch& batch, const AttentionOp& op,
            Bf16* partial_outputs, float* partial_log_sums) {
  const DeviceCacheGroup& group = batch.groups[op.cache_group];
  Params<Cached> params = params_of<Cached>(batch, op);
  if (group.prefill.count > 0) {
    params.partition_kv = false;
    params.o = reinterpret_cast<Element*>(op.output);
    params.o_indptr = params.q_indptr;
    PrefillKernel<Cached, kHeadSize>::run(queue, params, group.prefill);
  }
  if (group.decode.count > 0) {
    params.partition_kv = true;
    params.o = reinterpret_cast<Element*>(partial_outputs);
    params.o_indptr = const_cast<int32_t*>(group.chunk_offsets);
    params.lse = partial_log_sums;
    DecodeKernel<Cached, kHeadSize>::run(queue, params, group.decode);
    launch(queue, merge_kernel<kHeadSize>, dim3(batch.segment_count, op.shape.heads),
           dim3(kWarpThreads, kMergeWarps), 0, partial_outputs, partial_log_sums,
           group.chunk_offsets, batch.row_offsets, op.output);
  }
}

template <typename Cached, int kHeadSize>
void prepare() {
  DecodeKernel<Cached, kHeadSize>::prepare();
  PrefillKernel<Cached, kHeadSize>::prepare();
}

struct Entries {
  decltype(&gpu::prepare<Element, 64>) prepare;
  decltype(&gpu::attend<Element, 64>) attend;
};

template <typename Cached>
Entries entries_for(int head_size) {
  if (head_size == 64) return {prepare<Cached, 64>, attend<Cached, 64>};
  if (head_size == 128) return {prepare<Cached, 128>, attend<Cached, 128>};
  return {prepare<Cached, 256>, attend<Cached, 256>};
}

Entries entries_for(const AttentionShape& shape) {
  return shape.cache_format == CacheFormat::kFp8 ? entries_for<__nv_fp8_e4m3>(shape.head_size)
                                                 : entries_for<Element>(shape.head_size);
}

}  // namespace

void prepare_attention(const AttentionShape& shape) {
  entries_for(shape).prepare();
}

void launch_attention(const Queue& queue, const DeviceBatch& batch, const AttentionOp& op,
                      Bf16* partial_outputs, float* partial_log_sums) {
  entries_for(op.shape).attend(queue, batch, op, partial_outputs, partial_log_sums);
}

}  // namespace plimsoll::gpu
