// Paged attention for segments of several rows, through FlashInfer's tensor-core kernel. Its
// headers are no stable interface, and this is the one file that knows them. We plan the tiles
// ourselves, in device_batch.cc.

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

template <typename Cached, int kHeadSize>
struct Kernel {
  static constexpr int kTilePairs = prefill_tile_pairs(kHeadSize);
  static constexpr int kRowWarps = 4;
  static constexpr int kTokenWarps = 1;
  // For larger heads, a longer round of tokens spills registers to a stack.
  static constexpr int kTokenMmas = kHeadSize == 64 ? 4 : 2;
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
    params.kv_tile_indices = const_cast<int32_t*>(tiles.zeros);
    launch(queue, function(), dim3(tiles.count, 1, params.paged_kv.num_heads),
           dim3(kWarpThreads, kRowWarps, kTokenWarps), kSharedBytes, params);
  }
};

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
  params.partition_kv = false;
  // Any positive number will do for the size of chunks, which the kernel still divides by.
  params.kv_chunk_size_ptr = params.q_indptr + batch.segment_count;
  params.o = reinterpret_cast<Element*>(op.output);
  params.o_indptr = params.q_indptr;
  return params;
}

template <typename Cached, int kHeadSize>
void attend(const Queue& queue, const DeviceBatch& batch, const AttentionOp& op) {
  Kernel<Cached, kHeadSize>::run(queue, params_of<Cached>(batch, op),
                                 batch.groups[op.cache_group].prefill);
}

template <typename Cached, int kHeadSize>
void prepare() {
  Kernel<Cached, kHeadSize>::prepare();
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

void launch_prefill_attention(const Queue& queue, const DeviceBatch& batch, const AttentionOp& op) {
  entries_for(op.shape).attend(queue, batch, op);
}

}  // namespace plimsoll::gpu
