// A LinearOp of one row, in any format. All that counts is that memory never rests. Each block
// takes a run of bands, and its warps stream them through rings in shared memory with no barrier
// between them. The rings fill while the kernel before is still running.

#include <algorithm>

#include "base/arithmetic.h"
#include "device/cuda/one_row_linear.h"
#include "device/cuda/one_row_stage.cuh"
#include "device/cuda/product_tools.cuh"
#include "device/cuda/streaming.cuh"

namespace plimsoll::gpu {
namespace {

constexpr int kMostBlockBands = kProductThreads / kBandRows;
constexpr int kSweepColumns = kProductThreads * kVectorValues;
// Stages with upper bits are larger, and three would leave no room for a long input.
constexpr int ring_stages(WeightFormat format) {
  return is_coded(format) && upper_code_bits(format) > 0 ? 2 : 3;
}
// Where there is room for more, a kernel's blocks spread unevenly, and all wait for the fullest
// multiprocessor. So a block takes over a third of an H100's shared memory.
constexpr int kBlocksPerMultiprocessor = 2;
constexpr int kFewestSharedBytes = 77 * 1024;
constexpr int kMostSharedBytes = 99 * 1024;  // a GeForce card's

struct OneRowPlan {
  int row_bytes = 0;
  int row_scales_bytes = 0;
  int64_t scales_offset_bytes = 0;
  int outputs = 0;
  int band_outputs = 0;
  int high_rows = 0;  // from a band's first row to its ninth
  int rounds = 0;     // the stages that each warp takes of a band
  int padded_columns = 0;

  // The last band is moved back to end with the matrix.
  __device__ int first_output(int band) const {
    return min(band * band_outputs, outputs - band_outputs);
  }
  __device__ int rows_to(int row) const { return row % kTileRows + row / kTileRows * high_rows; }
};

// One instruction, which a signed product is not.
__device__ uint64_t bytes_of_rows(unsigned rows, unsigned row_bytes) {
  return uint64_t{rows} * row_bytes;
}

// A warp's way through its block's weights.
template <WeightFormat kFormat>
class Fetcher {
 public:
  using Stage = OneRowStage<kFormat>;

  __device__ Fetcher(const Matrix& weight, const OneRowPlan& plan, int first_band, int end_band)
      : plan_(plan),
        codes_(weight.data + lane_ / kStageRowVectors * plan.row_bytes + code_offset_bytes_),
        scales_(weight.data + plan.scales_offset_bytes + scale_offset_bytes_ +
                int64_t{plan.rows_to(lane_ / kRowScaleLanes)} * plan.row_scales_bytes),
        band_(first_band),
        end_band_(end_band) {}

  __device__ void start_next(Stage& stage) {
    if (band_ < end_band_) start(stage);
    end_copy_group();
    if (++round_ < plan_.rounds) return;
    round_ = 0;
    ++band_;
  }

 private:
  static constexpr int kLaneScaleBytes = std::max(Stage::kRowScalesBytes / 2, 4);
  static constexpr int kRowScaleLanes = std::max(Stage::kRowScalesBytes / kLaneScaleBytes, 1);

  __device__ void start(Stage& stage) const {
    const int first_row = plan_.first_output(band_);
    const int round_bytes = round_ * kProductWarps * kStageRowBytes;
    const bool exists = round_bytes + code_offset_bytes_ < plan_.row_bytes;
    const std::byte* const codes = codes_ + unsigned(round_bytes);
    uint4* const to = &stage.vector(lane_ / kStageRowVectors, lane_ % kStageRowVectors);
#pragma unroll
    for (int row = 0; row < kBandRows; row += kWarpThreads / kStageRowVectors) {
      const std::byte* const from =
          codes + bytes_of_rows(first_row + plan_.rows_to(row), plan_.row_bytes);
      start_streaming_copy(to + row * kStageRowVectors, from, exists);
    }
    if constexpr (is_coded(kFormat)) {
      constexpr int kScaleCopyBytes = std::min(int{kLaneScaleBytes}, 16);
      const int round_scales_bytes = round_ * kProductWarps * Stage::kRowScalesBytes;
      if (lane_ / kRowScaleLanes >= kBandRows) return;
      const std::byte* const from =
          scales_ + unsigned(round_scales_bytes) + bytes_of_rows(first_row, plan_.row_scales_bytes);
#pragma unroll
      for (int offset = 0; offset < kLaneScaleBytes; offset += kScaleCopyBytes) {
        start_small_copy<kScaleCopyBytes>(
            stage.scales + lane_ * kLaneScaleBytes + offset, from + offset,
            round_scales_bytes + scale_offset_bytes_ < plan_.row_scales_bytes);
      }
    }
  }

  const OneRowPlan& plan_;
  const int lane_ = threadIdx.x % kWarpThreads;
  const int code_offset_bytes_ =
      Lane().warp * kStageRowBytes + lane_ % kStageRowVectors * int{sizeof(uint4)};
  const int scale_offset_bytes_ =
      Lane().warp * Stage::kRowScalesBytes + lane_ % kRowScaleLanes * kLaneScaleBytes;
  const std::byte* const codes_;
  const std::byte* const scales_;
  int band_;
  const int end_band_;
  int round_ = 0;
};

// Leaves the input as OneRowStage wants it, where the norm's weights are. Returns this thread's
// share of its sum of squares.
template <WeightFormat kFormat>
__device__ float stage_input(const LinearOp& op, int padded_columns, Bf16* staged,
                             float* input_sums) {
  constexpr int kLoads = 8;
  float squares = 0;
  for (int first = threadIdx.x * kVectorValues; first < padded_columns;
       first += kLoads * kSweepColumns) {
    uint4 loaded[kLoads];
#pragma unroll
    for (int load = 0; load < kLoads; ++load) {
      const int column = first + load * kSweepColumns;
      loaded[load] = column < op.weight.columns ? load_words(op.input + column) : uint4{};
    }
#pragma unroll
    for (int load = 0; load < kLoads; ++load) {
      const int column = first + load * kSweepColumns;
      if (column >= padded_columns) break;
      uint32_t pairs[] = {loaded[load].x, loaded[load].y, loaded[load].z, loaded[load].w};
      if (op.norm.weight != nullptr) {
        const uint4 words = load_words(staged + column);
        const uint32_t weights[] = {words.x, words.y, words.z, words.w};
#pragma unroll
        for (int at = 0; at < 4; ++at) {
          const float2 values = __bfloat1622float2(as_pair(pairs[at]));
          const float2 by = __bfloat1622float2(as_pair(weights[at]));
          squares = fmaf(values.x, values.x, fmaf(values.y, values.y, squares));
          pairs[at] =
              narrow_pair(values.x * (op.norm.offset + by.x), values.y * (op.norm.offset + by.y));
        }
      }
      OneRowStage<kFormat>::put_input(pairs, column, staged, input_sums);
    }
  }
  return squares;
}

// A block's shared memory: this, then the input, its partial sums, and each band's sums.
template <WeightFormat kFormat>
struct OneRowShared {
  using BandSums = float[kProductWarps][kBandRows];
  static constexpr int kSumColumns = OneRowStage<kFormat>::kSumColumns;

  static int bytes_with(int columns, int bands) {
    return sizeof(OneRowShared) + columns * sizeof(Bf16) + columns / kSumColumns * sizeof(float) +
           bands * sizeof(BandSums);
  }

  __device__ Bf16* input() { return reinterpret_cast<Bf16*>(this + 1); }
  __device__ float* input_sums(int columns) { return reinterpret_cast<float*>(input() + columns); }
  __device__ BandSums* band_sums(int columns) {
    return reinterpret_cast<BandSums*>(input_sums(columns) + columns / kSumColumns);
  }

  OneRowStage<kFormat> rings[kProductWarps][ring_stages(kFormat)];
  float warp_squares[kWarpThreads];
};

template <WeightFormat kFormat>
__device__ void multiply_bands(const OneRowPlan& plan, int band_count, Fetcher<kFormat>& fetcher,
                               OneRowShared<kFormat>& shared) {
  constexpr int kStages = ring_stages(kFormat);
  const Lane lane;
  const int columns = plan.padded_columns;
  int place = 0;
#pragma unroll 1
  for (int band = 0; band < band_count; ++band) {
    float sums[4] = {};
#pragma unroll 1
    for (int round = 0; round < plan.rounds; ++round) {
      OneRowStage<kFormat>& stage = shared.rings[lane.warp][place];
      const int column = (round * kProductWarps + lane.warp) * stage.kColumns;
      wait_for_copies_before<kStages - 1>();
      __syncwarp();
      if (column < columns)
        stage.multiply_into(sums, column, shared.input(), shared.input_sums(columns));
      __syncwarp();
      fetcher.start_next(stage);
      place = place + 1 < kStages ? place + 1 : 0;
    }
    const float2 totals = OneRowStage<kFormat>::totals(sums);
    if (lane.column == 0) {
      shared.band_sums(columns)[band][lane.warp][lane.row] = totals.x;
      shared.band_sums(columns)[band][lane.warp][lane.row + kTileRows] = totals.y;
    }
  }
}

// Two blocks leave registers for a block of attention. CUDA 12.3 has no way to ask for that.
#ifdef __maxnreg__
#define PLIMSOLL_ONE_ROW_BOUNDS __maxnreg__(104)
#else
#define PLIMSOLL_ONE_ROW_BOUNDS __launch_bounds__(kProductThreads, kBlocksPerMultiprocessor)
#endif

template <WeightFormat kFormat>
__global__ PLIMSOLL_ONE_ROW_BOUNDS void one_row_kernel(const __grid_constant__ LinearOp op,
                                                       const __grid_constant__ OneRowPlan plan) {
  extern __shared__ uint4 one_row_shared[];
  let_later_kernels_start();
  auto& shared = *reinterpret_cast<OneRowShared<kFormat>*>(one_row_shared);
  const Lane lane;
  const Bands bands(op);
  const int columns = plan.padded_columns;
  const int first_band = blockIdx.x * bands.count() / gridDim.x;
  const int band_count = (blockIdx.x + 1) * bands.count() / gridDim.x - first_band;
  // What this thread stores in the end.
  const int own_band = threadIdx.x / kBandRows;
  const int own_row = threadIdx.x % kBandRows;
  const int output = plan.first_output(first_band + own_band) + own_row;
  const bool stores = own_band < band_count && own_row < bands.band_outputs &&
                      output >= (first_band + own_band) * bands.band_outputs;

  if (op.norm.weight != nullptr) {
    for (int column = threadIdx.x * kVectorValues; column < columns; column += kSweepColumns) {
      const bool exists = column < op.weight.columns;
      start_copy(shared.input() + column, op.norm.weight + (exists ? column : 0), exists);
    }
  }
  end_copy_group();
  Fetcher<kFormat> fetcher(op.weight, plan, first_band, first_band + band_count);
#pragma unroll 1
  for (OneRowStage<kFormat>& stage : shared.rings[lane.warp]) fetcher.start_next(stage);
  const bool has_bias = stores && op.bias != nullptr;
  const Bf16 bias = has_bias ? op.bias[output] : Bf16{};
  const Bf16 up_bias = has_bias && bands.is_gated ? op.bias[output + bands.outputs] : Bf16{};
  wait_for_copies_before<ring_stages(kFormat)>();
  wait_for_earlier_kernels();

  const Bf16 earlier = stores && op.epilogue == Epilogue::kAdd
                           ? static_cast<const Bf16*>(op.output)[output]
                           : Bf16{};
  const float squares =
      warp_sum(stage_input<kFormat>(op, columns, shared.input(), shared.input_sums(columns)));
  if (threadIdx.x % kWarpThreads == 0) shared.warp_squares[lane.warp] = squares;
  __syncthreads();

  multiply_bands(plan, band_count, fetcher, shared);
  __syncthreads();

  if (!stores) return;
  float value = 0;
  float up = 0;
  float all_squares = 0;
#pragma unroll
  for (int warp = 0; warp < kProductWarps; ++warp) {
    value += shared.band_sums(columns)[own_band][warp][own_row];
    up += shared.band_sums(columns)[own_band][warp][own_row | kTileRows];
    all_squares += shared.warp_squares[warp];
  }
  const float scale =
      op.norm.weight != nullptr
          ? rsqrtf(all_squares / static_cast<float>(op.weight.columns) + op.norm.epsilon)
          : 1;
  value = fmaf(value, scale, widen(bias)) + widen(earlier);
  if (bands.is_gated) value = silu(value) * fmaf(up, scale, widen(up_bias));
  if (op.epilogue == Epilogue::kStoreFloat) {
    static_cast<float*>(op.output)[output] = value;
  } else {
    static_cast<Bf16*>(op.output)[output] = narrow(value);
  }
}

OneRowPlan plan_for(const LinearOp& op) {
  const Matrix& weight = op.weight;
  OneRowPlan plan{.row_bytes = weight.columns * int{sizeof(Bf16)}};
  if (is_coded(weight.format)) {
    const CodedLayout layout(weight);
    plan = {layout.row_bytes, layout.row_scales_bytes, layout.scales};
  }
  const Bands bands(op);
  plan.outputs = bands.outputs;
  plan.band_outputs = bands.band_outputs;
  plan.high_rows = bands.is_gated ? bands.outputs : kTileRows;
  plan.rounds = ceil_div(plan.row_bytes, kProductWarps * kStageRowBytes);
  // Whole warps stage the input.
  plan.padded_columns = round_up(weight.columns, kWarpThreads * kVectorValues);
  return plan;
}

}  // namespace

void prepare_one_row_linear() {
  using enum WeightFormat;
  for (int each = static_cast<int>(kPackedBf16); each <= static_cast<int>(kFp8Group128); ++each) {
    with_format(static_cast<WeightFormat>(each), [](auto format) {
      allow_shared_bytes(one_row_kernel<decltype(format)::value>, kMostSharedBytes);
    });
  }
}

bool try_one_row_linear(const Queue& queue, const LinearOp& op, int multiprocessors) {
  const Bands bands(op);
  if (op.rows != 1 || op.weight.is_on_host || bands.outputs < bands.band_outputs) return false;
  const OneRowPlan plan = plan_for(op);
  const int blocks = std::min(bands.count(), round_up(ceil_div(bands.count(), kMostBlockBands),
                                                      kBlocksPerMultiprocessor * multiprocessors));
  bool fits = false;
  with_format(op.weight.format, [&](auto format) {
    constexpr WeightFormat kFormat = decltype(format)::value;
    const int shared_bytes = std::max(
        OneRowShared<kFormat>::bytes_with(plan.padded_columns, ceil_div(bands.count(), blocks)),
        kFewestSharedBytes);
    fits = shared_bytes <= kMostSharedBytes;
    if (fits)
      launch(queue, one_row_kernel<kFormat>, blocks, kProductThreads, shared_bytes, op, plan);
  });
  return fits;
}

}  // namespace plimsoll::gpu
