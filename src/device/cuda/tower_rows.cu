// A vision tower's kernels that work on each row by itself, and are bound by memory.

#include "base/arithmetic.h"
#include "device/bicubic_taps.h"
#include "device/cuda/kernel_tools.cuh"

namespace plimsoll::gpu {
namespace {

// Rows are short, so each has one warp.
constexpr int kBlockRows = 8;
constexpr int kThreads = kBlockRows * kWarpThreads;
constexpr int kWarpValues = kWarpThreads * kVectorValues;

struct RowLane {
  int64_t row = int64_t{blockIdx.x} * kBlockRows + threadIdx.x / kWarpThreads;
  int first_column = threadIdx.x % kWarpThreads * kVectorValues;
};

template <typename Op>
void launch_rows(const Queue& queue, void (*kernel)(Op), const Op& op) {
  launch(queue, kernel, ceil_div(op.rows, kBlockRows), kThreads, 0, op);
}

__device__ float of_channel(const float (&values)[3], int channel) {
  return channel == 0 ? values[0] : channel == 1 ? values[1] : values[2];
}

__global__ void patchify_kernel(const PatchifyOp op) {
  wait_for_earlier_kernels();
  const int64_t row = RowLane().row;
  if (row >= op.rows) return;
  const uint8_t* const pixels = op.pixels + op.patches[row].first_pixel_byte;
  const int row_bytes = op.patches[row].pixel_row_bytes;
  const int area = op.patch_size * op.patch_size;
  for (int column = threadIdx.x % kWarpThreads; column < op.width; column += kWarpThreads) {
    const int channel = column / (area * op.time_slots);
    const int y = column % area / op.patch_size;
    const int x = column % op.patch_size;
    float value = 0;
    if (channel < 3) {
      value = pixels[y * row_bytes + 3 * x + channel] * of_channel(op.scaling.scales, channel) +
              of_channel(op.scaling.shifts, channel);
    }
    op.output[row * op.width + column] = narrow(value);
  }
}

__device__ float blend(float low, float high, float high_share) {
  return low + high_share * (high - low);
}

__global__ void add_positions_kernel(const AddPositionsOp op) {
  wait_for_earlier_kernels();
  const RowLane lane;
  if (lane.row >= op.rows) return;
  const Patch& patch = op.patches[lane.row];
  const TableTap down(patch.row, patch.grid_rows, op.side);
  const TableTap across(patch.column, patch.grid_columns, op.side);
  for (int column = lane.first_column; column < op.width; column += kWarpValues) {
    const auto corner = [&](int y, int x) {
      return load_vector(op.table + int64_t{y * op.side + x} * op.width + column);
    };
    const Bf16x8 top_left = corner(down.low, across.low);
    const Bf16x8 top_right = corner(down.low, across.high);
    const Bf16x8 bottom_left = corner(down.high, across.low);
    const Bf16x8 bottom_right = corner(down.high, across.high);
    Bf16* const hidden = op.hidden + lane.row * op.width + column;
    Bf16x8 vector = load_vector(hidden);
#pragma unroll
    for (int at = 0; at < kVectorValues; ++at) {
      const float share = across.high_share;
      const float top = blend(widen(top_left.values[at]), widen(top_right.values[at]), share);
      const float bottom =
          blend(widen(bottom_left.values[at]), widen(bottom_right.values[at]), share);
      vector.values[at] = narrow(widen(vector.values[at]) + blend(top, bottom, down.high_share));
    }
    store_vector(hidden, vector);
  }
}

__global__ void add_bicubic_positions_kernel(const AddPositionsOp op) {
  wait_for_earlier_kernels();
  const RowLane lane;
  if (lane.row >= op.rows) return;
  const Patch& patch = op.patches[lane.row];
  const BicubicTaps down(patch.row, patch.grid_rows, op.side);
  const BicubicTaps across(patch.column, patch.grid_columns, op.side);
  for (int column = lane.first_column; column < op.width; column += kWarpValues) {
    float sums[kVectorValues] = {};
#pragma unroll 1
    for (int y = 0; y < BicubicTaps::kCount; ++y) {
#pragma unroll
      for (int x = 0; x < BicubicTaps::kCount; ++x) {
        const int64_t cell = down.cell(y) * op.side + across.cell(x);
        const Bf16x8 values = load_vector(op.table + cell * op.width + column);
        const float share = down.share(y) * across.share(x);
#pragma unroll
        for (int at = 0; at < kVectorValues; ++at) sums[at] += share * widen(values.values[at]);
      }
    }
    Bf16* const hidden = op.hidden + lane.row * op.width + column;
    Bf16x8 vector = load_vector(hidden);
#pragma unroll
    for (int at = 0; at < kVectorValues; ++at) {
      vector.values[at] = narrow(widen(vector.values[at]) + sums[at]);
    }
    store_vector(hidden, vector);
  }
}

// The later passes over a row find it in the cache.
__global__ void norm_kernel(const NormOp op) {
  wait_for_earlier_kernels();
  const RowLane lane;
  if (lane.row >= op.rows) return;
  const Bf16* const input = op.input + lane.row * op.width;
  const auto mean_of = [&](auto term) {
    float sum = 0;
    for (int column = lane.first_column; column < op.width; column += kWarpValues) {
      const Bf16x8 vector = load_vector(input + column);
#pragma unroll
      for (const Bf16 value : vector.values) sum += term(widen(value));
    }
    return warp_sum(sum) / static_cast<float>(op.width);
  };
  const float mean = op.bias != nullptr ? mean_of([](float x) { return x; }) : 0;
  const float scale =
      rsqrtf(mean_of([&](float x) { return (x - mean) * (x - mean); }) + op.epsilon);
  for (int column = lane.first_column; column < op.width; column += kWarpValues) {
    Bf16x8 vector = load_vector(input + column);
    const Bf16x8 weights = load_vector(op.weight + column);
    const Bf16x8 biases = op.bias != nullptr ? load_vector(op.bias + column) : Bf16x8{};
#pragma unroll
    for (int at = 0; at < kVectorValues; ++at) {
      vector.values[at] =
          narrow((widen(vector.values[at]) - mean) * scale * widen(weights.values[at]) +
                 widen(biases.values[at]));
    }
    store_vector(op.output + lane.row * op.width + column, vector);
  }
}

template <Gelu kKind>
__global__ void gelu_kernel(Bf16* values, int64_t count) {
  wait_for_earlier_kernels();
  const int64_t first = (int64_t{blockIdx.x} * kThreads + threadIdx.x) * kVectorValues;
  if (first >= count) return;
  Bf16x8 vector = load_vector(values + first);
#pragma unroll
  for (Bf16& value : vector.values) {
    const float x = widen(value);
    value = narrow(kKind == Gelu::kExact ? x * erfcf(-0.707106781F * x) / 2
                                         : x * sigmoid(x * (x * x * 0.0713548163F + 1.59576912F)));
  }
  store_vector(values + first, vector);
}

__global__ void move_rows_kernel(const MoveRowsOp op) {
  wait_for_earlier_kernels();
  const RowLane lane;
  if (lane.row >= op.rows) return;
  const Bf16* const from = op.from + lane.row * op.from_stride;
  Bf16* const to = op.to + (op.to_rows != nullptr ? op.to_rows[lane.row] : lane.row) * op.to_stride;
  for (int column = lane.first_column; column < op.width; column += kWarpValues) {
    Bf16x8 vector = load_vector(from + column);
    if (op.adds) {
      const Bf16x8 before = load_vector(to + column);
#pragma unroll
      for (int at = 0; at < kVectorValues; ++at) {
        vector.values[at] = narrow(widen(vector.values[at]) + widen(before.values[at]));
      }
    }
    store_vector(to + column, vector);
  }
}

}  // namespace

void launch_on_rows(const Queue& queue, const PatchifyOp& op) {
  launch_rows(queue, patchify_kernel, op);
}

void launch_on_rows(const Queue& queue, const AddPositionsOp& op) {
  const bool is_bicubic = op.stretching == Stretching::kBicubic;
  launch_rows(queue, is_bicubic ? add_bicubic_positions_kernel : add_positions_kernel, op);
}

void launch_on_rows(const Queue& queue, const NormOp& op) {
  launch_rows(queue, norm_kernel, op);
}

void launch_on_rows(const Queue& queue, const GeluOp& op) {
  const int64_t count = int64_t{op.rows} * op.width;
  launch(queue, op.kind == Gelu::kExact ? gelu_kernel<Gelu::kExact> : gelu_kernel<Gelu::kTanh>,
         static_cast<unsigned>(ceil_div(count, kThreads * kVectorValues)), kThreads, 0, op.values,
         count);
}

void launch_on_rows(const Queue& queue, const MoveRowsOp& op) {
  launch_rows(queue, move_rows_kernel, op);
}

}  // namespace plimsoll::gpu
