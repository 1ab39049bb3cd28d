// All that comes between the qkv product and attention, for segments of several rows.

#include "base/arithmetic.h"
#include "device/cuda/page_operands.cuh"
#include "device/cuda/rotary.cuh"

namespace plimsoll::gpu {
namespace {

constexpr int kWarps = 4;
// A warp loads this many heads at once, and uses its sines for all of them.
constexpr int kWarpHeads = 12;

template <typename Cached, int kHeadSize>
__global__ __launch_bounds__(kWarps* kWarpThreads) void rope_and_cache_kernel(
    const __grid_constant__ AttentionOp op, const Position* positions, const int32_t* row_places) {
  using Turner = HeadTurner<kHeadSize>;
  __shared__ float shared[kWarps][kHeadSize];
  const int row = blockIdx.x;
  const int warp = threadIdx.x / kWarpThreads;
  const int32_t place = row_places[row];
  const int32_t next_place = row + 1 < op.rows ? row_places[row + 1] : -1;
  const Position position = positions[row];
  wait_for_earlier_kernels();
  if (place < 0) return;

  const int heads = op.shape.heads;
  const int kv_heads = op.shape.kv_heads;
  Bf16* const row_values = op.qkv + int64_t{row} * op.shape.qkv_width() + Turner::first_channel();
  const auto head_at = [&](int index) -> int {
    return (blockIdx.y * kWarpHeads + index) * kWarps + warp;
  };
  const auto source = [&](int head) {
    return row_values + (head + (op.shape.is_gated ? min(head, heads) : 0)) * kHeadSize;
  };
  // As whole words, or the compiler would unpack each into twice the registers as soon as it comes.
  using Packed = Words<Turner::kPerLane / 2>;
  Packed loaded[kWarpHeads];
#pragma unroll
  for (int index = 0; index < kWarpHeads; ++index) {
    loaded[index] =
        *reinterpret_cast<const Packed*>(source(min(head_at(index), heads + 2 * kv_heads - 1)));
  }
  const Turner turner(op, position);
#pragma unroll
  for (int index = 0; index < kWarpHeads; ++index) {
    const int head = head_at(index);
    auto vector = std::bit_cast<typename Turner::Vector>(loaded[index]);
    if (head < heads + kv_heads) turner.apply(op, head < heads, vector, shared[warp]);
    if (head < heads) {
      store_vector(source(head), vector);
    } else if (head < heads + 2 * kv_heads) {
      store_in_cache<Cached>(op, place, head - heads, vector);
    }
  }
  // Hopper's kernel multiplies whole pages of values, and a weight of 0 does not hide a NaN.
  if (next_place == place + 1) return;
  typename Turner::Vector zeros{};
  for (int later = place + 1; later % kBlockTokens != 0; ++later) {
    for (int head = blockIdx.y * kWarps + warp; head < kv_heads; head += gridDim.y * kWarps)
      store_in_cache<Cached>(op, later, kv_heads + head, zeros);
  }
}

template <typename Cached>
auto kernel_for(int head_size) {
  if (head_size == 64) return rope_and_cache_kernel<Cached, 64>;
  return head_size == 128 ? rope_and_cache_kernel<Cached, 128> : rope_and_cache_kernel<Cached, 256>;
}

}  // namespace

void launch_rope_and_cache(const Queue& queue, const DeviceBatch& batch, const AttentionOp& op) {
  const dim3 grid(op.rows, ceil_div(op.shape.heads + 2 * op.shape.kv_heads, kWarps * kWarpHeads));
  const auto kernel = op.shape.cache_format == CacheFormat::kFp8
                          ? kernel_for<Fp8>(op.shape.head_size)
                          : kernel_for<Bf16>(op.shape.head_size);
  launch(queue, kernel, grid, kWarps * kWarpThreads, 0, op, batch.positions,
         batch.groups[op.cache_group].row_places);
}

}  // namespace plimsoll::gpu
