#pragma once

// What our own kernels for a LinearOp share.

#include "device/cuda/kernel_tools.cuh"
#include "device/gpu_layout.h"

namespace plimsoll::gpu {

inline constexpr int kProductWarps = 8;
inline constexpr int kProductThreads = kProductWarps * kWarpThreads;
// The weights are the tensor core's 16 x 16 operand, and the tokens its 8 x 16 one.
inline constexpr int kBandRows = 2 * kTileRows;
static_assert(kSkinnyRows == 2 * kTileRows);

// How many blocks of a skinny kernel share a multiprocessor. Three spill no register only with one
// tile of tokens on Hopper, and a stack costs memory.
constexpr int skinny_blocks([[maybe_unused]] int tiles) {
#if __CUDA_ARCH__ == 900
  if (tiles == 1) return 3;
#endif
  return 2;
}

// Which weight row each of a band's 16 is. With SwiGLU, 8 gate rows and their 8 up rows.
struct Bands {
  __host__ __device__ explicit Bands(const LinearOp& op)
      : is_gated(op.epilogue == Epilogue::kSwiGlu),
        outputs(output_width(op)),
        band_outputs(is_gated ? kTileRows : kBandRows) {}

  __host__ __device__ int count() const { return (outputs + band_outputs - 1) / band_outputs; }
  __device__ int output(int band, int row) const {
    return band * band_outputs + row % band_outputs;
  }
  // Past the end, the last row is read again and its result dropped.
  __device__ int weight_row(int band, int row) const {
    return min(output(band, row), outputs - 1) + (is_gated && row >= kTileRows ? outputs : 0);
  }

  bool is_gated;
  int outputs;
  int band_outputs;
};

// The bias and the epilogue. `up` counts only for SwiGLU.
__device__ inline void store_output(const LinearOp& op, const Bands& bands, int token, int output,
                                    float value, float up) {
  if (op.bias != nullptr) {
    value += widen(op.bias[output]);
    if (bands.is_gated) up += widen(op.bias[output + bands.outputs]);
  }
  const int64_t index = int64_t{token} * bands.outputs + output;
  if (op.epilogue == Epilogue::kStoreFloat) {
    static_cast<float*>(op.output)[index] = value;
    return;
  }
  Bf16& stored = static_cast<Bf16*>(op.output)[index];
  if (op.epilogue == Epilogue::kAdd) value += widen(stored);
  stored = narrow(bands.is_gated ? silu(value) * up : value);
}

// One lane's sums in a skinny kernel, whose block has one band and whose warps share out the
// columns. A norm's scale is one number a token, so it can wait until the sums are done.
template <int kTiles, bool kHasNorm>
class SkinnySums {
 public:
  __device__ SkinnySums(const LinearOp& op, int first_column)
      : op_(op),
        inputs_(op.input + lane_.row * op.weight.columns + first_column),
        norms_(kHasNorm ? op.norm.weight + first_column : nullptr),
        columns_left_(op.weight.columns - first_column) {}

  __device__ int columns_left() const { return columns_left_; }
  __device__ void advance(int columns) {
    inputs_ += columns;
    if constexpr (kHasNorm) norms_ += columns;
    columns_left_ -= columns;
  }

  // Eight columns of this lane's token in a tile, times the norm's weights. `column` counts from
  // the present one.
  __device__ uint4 take_input(int tile, int column) {
    const bool exists = tile * kTileRows + lane_.row < op_.rows && column < columns_left_;
    const uint4 input =
        exists ? load_words(inputs_ + tile * kTileRows * op_.weight.columns + column) : uint4{};
    if constexpr (!kHasNorm) return input;

    const uint4 weights = exists ? load_words(norms_ + column) : uint4{};
    // The tokens times themselves have the sums of squares on their diagonal.
    multiply_add(squares_[tile], input, input, input);
    const uint32_t offset_mask = op_.norm.offset != 0 ? ~0U : 0;
    const auto weigh = [&](uint32_t values, uint32_t by) {
      return bits_of(__hfma2(as_pair(values), as_pair(by), as_pair(values & offset_mask)));
    };
    return {weigh(input.x, weights.x), weigh(input.y, weights.y), weigh(input.z, weights.z),
            weigh(input.w, weights.w)};
  }

  __device__ void store(const Bands& bands) const {
    __shared__ float warp_products[kProductWarps][kTiles * kTileRows][kBandRows];
    __shared__ float warp_squares[kProductWarps][kTiles * kTileRows];
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
#pragma unroll
      for (int at = 0; at < 4; ++at) {
        const int place = 2 * lane_.column + at % 2;
        const int row = lane_.row + at / 2 * kTileRows;
        warp_products[lane_.warp][tile * kTileRows + place][row] = products[tile][at];
        if (row == place) warp_squares[lane_.warp][tile * kTileRows + place] = squares_[tile][at];
      }
    }
    __syncthreads();

    const int token = threadIdx.x / kBandRows;
    const int row = threadIdx.x % kBandRows;
    const int output = bands.output(blockIdx.x, row);
    if (token >= op_.rows || row >= bands.band_outputs || output >= bands.outputs) return;
    float value = 0;
    float up = 0;
    float squares = 0;
    for (int warp = 0; warp < kProductWarps; ++warp) {
      value += warp_products[warp][token][row];
      up += warp_products[warp][token][row | kTileRows];
      squares += warp_squares[warp][token];
    }
    const float scale =
        kHasNorm ? rsqrtf(squares / static_cast<float>(op_.weight.columns) + op_.norm.epsilon) : 1;
    store_output(op_, bands, token, output, value * scale, up * scale);
  }

  float products[kTiles][4] = {};

 private:
  const LinearOp& op_;
  const Lane lane_;
  const Bf16* inputs_;
  const Bf16* norms_;
  int columns_left_;
  float squares_[kTiles][4] = {};
};

}  // namespace plimsoll::gpu
