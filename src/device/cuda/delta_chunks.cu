// Gated DeltaNet's recurrence over many rows, as products of chunks on the tensor cores.
//
// In a chunk that starts from the state S, let g[i] be the logarithm of the decay through row i,
// D[i][j] = exp(g[i] - g[j]) for j <= i, and b the rates of change. The rows' changes C obey
//   (I + strictly lower part of b K K^T * D) C = b (V - exp(g) K S),
// so C = T (V - exp(g) K S) with a triangular T that does not depend on S. Then
//   O = exp(g) Q S + P C, where P = Q K^T * D, and S' = exp(g[last]) S + K^T (D[last] C).
// One kernel makes T and P for all chunks at once, and a second carries S through them.

#include "device/cuda/delta_tools.cuh"

namespace plimsoll::gpu {
namespace {

constexpr int kRows = kDeltaChunkRows;
constexpr int kRowTiles = kRows / kTileRows;
constexpr int kKeyTiles = kDeltaHeadSize / kTileRows;
static_assert(kRows == kWarpThreads);

// One warp a chunk and head. Rows past the segment's end are zeros that neither decay nor change.
__global__ __launch_bounds__(kWarpThreads) void solve_kernel(const __grid_constant__ DeltaOp op,
                                                             const DeltaBatch batch,
                                                             const DeltaBuffers buffers) {
  __shared__ float key_products[kRows][kRows + 1];
  __shared__ float query_products[kRows][kRows + 1];
  const Lane lane;
  const int head = blockIdx.y;
  const int segment = batch.group.prefill.segments[blockIdx.x];
  const int first_row =
      batch.row_offsets[segment] + batch.group.prefill.row_tiles[blockIdx.x] * kRows;
  const int row_count = min(batch.row_offsets[segment + 1] - first_row, kRows);
  const HeadColumns columns(op.shape, head);
  wait_for_earlier_kernels();

  float key_sums[2][kRowTiles][4] = {};
  float query_sums[2][kRowTiles][4] = {};
#pragma unroll 1
  for (int key = lane.column * kVectorValues; key < kDeltaHeadSize; key += kStepColumns) {
    uint4 k[kRowTiles];
    uint4 q[kRowTiles];
#pragma unroll
    for (int tile = 0; tile < kRowTiles; ++tile) {
      const int row = tile * kTileRows + lane.row;
      const Bf16* const values =
          buffers.convolved + int64_t{first_row + row} * op.shape.convolved_width() + key;
      k[tile] = row < row_count ? load_words(values + columns.k) : uint4{};
      q[tile] = row < row_count ? load_words(values + columns.q) : uint4{};
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int tile = 0; tile < 2 * half + 2; ++tile) {
        multiply_add(key_sums[half][tile], k[2 * half], k[2 * half + 1], k[tile]);
        multiply_add(query_sums[half][tile], q[2 * half], q[2 * half + 1], k[tile]);
      }
    }
  }
#pragma unroll
  for (int index = 0; index < 2 * kRowTiles * 4; ++index) {
    const int half = index / (4 * kRowTiles);
    const int tile = index / 4 % kRowTiles;
    const int row = (2 * half + index / 2 % 2) * kTileRows + lane.row;
    const int column = tile * kTileRows + 2 * lane.column + index % 2;
    key_products[row][column] = key_sums[half][tile][index % 4];
    query_products[row][column] = query_sums[half][tile][index % 4];
  }

  // From here on, a lane has the column of its number.
  const int own = threadIdx.x;
  const auto row_head = [&](int row) {
    return int64_t{first_row + row} * op.shape.value_heads + head;
  };
  const float2 rates = own < row_count ? buffers.rates[row_head(own)] : float2{};
  // Anything lower forgets all as well, and would leave the later rows' sums no precision.
  constexpr float kLowestLogDecay = -40;
  float log_decay = fmaxf(rates.x, kLowestLogDecay);
  for (int distance = 1; distance < kRows; distance *= 2) {
    const float earlier = __shfl_up_sync(kAllLanes, log_decay, distance);
    if (own >= distance) log_decay += earlier;
  }
  if (own < row_count) buffers.chunk_decays[row_head(own)] = log_decay;
  __syncwarp();

  float solved[kRows];
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    const float gap = __shfl_sync(kAllLanes, log_decay, row) - log_decay;
    const float decay = own <= row ? __expf(gap) : 0;
    const float rate = __shfl_sync(kAllLanes, rates.y, row);
    key_products[row][own] *= decay;
    __syncwarp();
    float value = own == row ? 1 : 0;
#pragma unroll
    for (int earlier = 0; earlier < row; ++earlier)
      value -= key_products[row][earlier] * solved[earlier];
    solved[row] = rate * value;
    if (row < row_count) {
      Bf16* const matrices = buffers.chunk_matrices + row_head(row) * 2 * kRows;
      matrices[own] = narrow(solved[row]);
      matrices[kRows + own] = narrow(query_products[row][own] * decay);
    }
  }
}

constexpr int kScanThreads = 128;
constexpr int kWarpChannels = 2 * kTileRows;
constexpr int kBlockChannels = kScanThreads / kWarpThreads * kWarpChannels;

// Rows of a chunk in shared memory. The padding puts eight rows on different banks.
template <int kColumns>
struct alignas(16) Staged {
  __device__ void start_loading(const Bf16* first, int64_t stride, int row_count) {
    constexpr int kRowVectors = kColumns / kVectorValues;
#pragma unroll
    for (int round = 0; round < kRows * kRowVectors / kScanThreads; ++round) {
      const int row = (round * kScanThreads + threadIdx.x) / kRowVectors;
      const int column = threadIdx.x % kRowVectors * kVectorValues;
      start_copy(&values[row][column], first + (row < row_count ? row * stride + column : 0),
                 row < row_count);
    }
  }

  // Four tiles side by side.
  __device__ uint4 tiles(int row_tile, int first_column) const {
    const int lane = threadIdx.x % kWarpThreads;
    return load_tiles(&values[row_tile * kTileRows + lane % kTileRows]
                             [first_column + lane / kTileRows * kTileRows]);
  }
  // Every row of eight columns.
  __device__ uint4 transposed_tiles(int first_column) const {
    return load_tiles_transposed(&values[threadIdx.x % kWarpThreads][first_column]);
  }

  Bf16 values[kRows][kColumns + kVectorValues];
};

struct Chunk {
  Staged<kDeltaHeadSize> q;
  Staged<kDeltaHeadSize> k;
  Staged<kBlockChannels> v;
  Staged<2 * kRows> matrices;  // T, then P
  float log_decays[kRows];
};

// Sums of 16 channels by 32 columns, as the next product's left operand.
struct Operand {
  __device__ explicit Operand(const float (*sums)[4])
      : low{narrow_pair(sums[0][0], sums[0][1]), narrow_pair(sums[1][0], sums[1][1]),
            narrow_pair(sums[2][0], sums[2][1]), narrow_pair(sums[3][0], sums[3][1])},
        high{narrow_pair(sums[0][2], sums[0][3]), narrow_pair(sums[1][2], sums[1][3]),
             narrow_pair(sums[2][2], sums[2][3]), narrow_pair(sums[3][2], sums[3][3])} {}

  __device__ void multiply_into(float (&sums)[4], uint4 tiles) const {
    multiply_add(sums, low, high, tiles);
  }

  uint4 low;
  uint4 high;
};

// Everything is transposed here, with channels as rows, so that a warp keeps its share of the state
// in the registers that the tensor cores sum into. `outputs` is [channel][row of the chunk].
__device__ void advance(const Chunk& chunk, float (&state)[kKeyTiles][4],
                        float (&outputs)[kRowTiles][4]) {
  const Lane lane;
  float missing[kRowTiles][4] = {};
#pragma unroll
  for (int key = 0; key < kDeltaHeadSize; key += kStepColumns) {
    const Operand part(&state[key / kTileRows]);
#pragma unroll
    for (int tile = 0; tile < kRowTiles; ++tile) {
      part.multiply_into(missing[tile], chunk.k.tiles(tile, key));
      part.multiply_into(outputs[tile], chunk.q.tiles(tile, key));
    }
  }
  const auto log_decay_at = [&](int tile, int at) {
    return chunk.log_decays[tile * kTileRows + 2 * lane.column + at % 2];
  };
#pragma unroll
  for (int index = 0; index < 4 * kRowTiles; ++index) {
    const int tile = index / 4;
    const int at = index % 4;
    const float decay = __expf(log_decay_at(tile, at));
    const Bf16 value = chunk.v.values[tile * kTileRows + 2 * lane.column + at % 2]
                                     [lane.warp * kWarpChannels + at / 2 * kTileRows + lane.row];
    missing[tile][at] = widen(value) - decay * missing[tile][at];
    outputs[tile][at] *= decay;
  }

  const Operand errors(missing);
  float changes[kRowTiles][4] = {};
#pragma unroll
  for (int tile = 0; tile < kRowTiles; ++tile)
    errors.multiply_into(changes[tile], chunk.matrices.tiles(tile, 0));
  const Operand made(changes);
  const float last_log_decay = chunk.log_decays[kRows - 1];
#pragma unroll
  for (int tile = 0; tile < kRowTiles; ++tile) {
    made.multiply_into(outputs[tile], chunk.matrices.tiles(tile, kRows));
#pragma unroll
    for (int at = 0; at < 4; ++at)
      changes[tile][at] *= __expf(last_log_decay - log_decay_at(tile, at));
  }

  const Operand lasting(changes);
  const float decay = __expf(last_log_decay);
#pragma unroll
  for (int tile = 0; tile < kKeyTiles; ++tile) {
#pragma unroll
    for (float& value : state[tile]) value *= decay;
    lasting.multiply_into(state[tile], chunk.k.transposed_tiles(tile * kTileRows));
  }
}

// Blocks are (channels, head, long segment). One chunk loads while the one before it is used.
__global__ __launch_bounds__(kScanThreads) void scan_kernel(const __grid_constant__ DeltaOp op,
                                                            const DeltaBatch batch,
                                                            const DeltaBuffers buffers) {
  extern __shared__ Chunk chunks[];
  const Lane lane;
  const int head = blockIdx.y;
  const int segment = batch.group.long_segments[blockIdx.z];
  const int end_row = batch.row_offsets[segment + 1];
  const int block_channel = blockIdx.x * kBlockChannels;
  const int channel = block_channel + lane.warp * kWarpChannels + lane.row;
  const StatePages pages(op, batch, segment);
  const HeadColumns columns(op.shape, head);
  const auto start_loading = [&](Chunk& chunk, int first_row) {
    const int row_count = end_row - first_row;
    const int width = op.shape.convolved_width();
    const int heads = op.shape.value_heads;
    const Bf16* const convolved = buffers.convolved + int64_t{first_row} * width;
    chunk.q.start_loading(convolved + columns.q, width, row_count);
    chunk.k.start_loading(convolved + columns.k, width, row_count);
    chunk.v.start_loading(convolved + columns.v + block_channel, width, row_count);
    chunk.matrices.start_loading(
        buffers.chunk_matrices + (int64_t{first_row} * heads + head) * 2 * kRows, heads * 2 * kRows,
        row_count);
    const int own_row = min(first_row + static_cast<int>(threadIdx.x % kRows), end_row - 1);
    return buffers.chunk_decays[int64_t{own_row} * heads + head];
  };
  const auto state_index = [&](int tile, int half) {
    return (state_offset(head, channel + half * kTileRows) + tile * kTileRows) / 2 + lane.column;
  };
  wait_for_earlier_kernels();

  int first_row = batch.row_offsets[segment];
  float log_decay = start_loading(chunks[0], first_row);
  float state[kKeyTiles][4] = {};
  if (pages.before != nullptr) {
#pragma unroll
    for (int index = 0; index < 2 * kKeyTiles; ++index) {
      const float2 pair =
          reinterpret_cast<const float2*>(pages.before)[state_index(index / 2, index % 2)];
      state[index / 2][index % 2 * 2] = pair.x;
      state[index / 2][index % 2 * 2 + 1] = pair.y;
    }
  }
#pragma unroll 1
  for (int turn = 0; first_row < end_row; first_row += kRows, turn ^= 1) {
    if (threadIdx.x < kRows) chunks[turn].log_decays[threadIdx.x] = log_decay;
    wait_for_copies();
    __syncthreads();
    if (first_row + kRows < end_row) log_decay = start_loading(chunks[turn ^ 1], first_row + kRows);
    float outputs[kRowTiles][4] = {};
    advance(chunks[turn], state, outputs);
#pragma unroll
    for (int index = 0; index < 4 * kRowTiles; ++index) {
      const int row = first_row + index / 4 * kTileRows + 2 * lane.column + index % 2;
      const int column = head * kDeltaHeadSize + channel + index / 2 % 2 * kTileRows;
      if (row < end_row)
        op.output[int64_t{row} * op.shape.value_width() + column] =
            narrow(outputs[index / 4][index % 4]);
    }
  }
#pragma unroll
  for (int index = 0; index < 2 * kKeyTiles; ++index) {
    reinterpret_cast<float2*>(pages.after)[state_index(index / 2, index % 2)] = {
        state[index / 2][index % 2 * 2], state[index / 2][index % 2 * 2 + 1]};
  }
}

constexpr size_t kScanSharedBytes = 2 * sizeof(Chunk);

}  // namespace

void prepare_delta_chunks() {
  allow_shared_bytes(scan_kernel, kScanSharedBytes);
}

void launch_delta_chunks(const Queue& queue, const DeviceBatch& batch, const DeltaOp& op,
                         const DeltaBuffers& buffers) {
  const DeltaBatch parts(batch, op);
  const int heads = op.shape.value_heads;
  launch(queue, solve_kernel, dim3(parts.group.prefill.count, heads), kWarpThreads, 0, op, parts,
         buffers);
  launch(queue, scan_kernel,
         dim3(kDeltaHeadSize / kBlockChannels, heads, parts.group.long_segment_count), kScanThreads,
         kScanSharedBytes, op, parts, buffers);
}

}  // namespace plimsoll::gpu
