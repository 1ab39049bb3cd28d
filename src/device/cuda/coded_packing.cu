// Putting weights into the coded layout as they load. These kernels read the writer's pinned buffer
// directly, so loading takes no memory on the GPU but the weights' own.

#include "base/arithmetic.h"
#include "device/cuda/half_span.cuh"
#include "device/quantise_math.h"

namespace plimsoll::gpu {
namespace {

constexpr int kThreads = 128;
constexpr int kBlockSpans = kThreads / kLanesPerRow;

// The span of a thread and its three neighbours, counted from the area's corner.
struct Place {
  __device__ Place(const CodedArea& area, int block_span) {
    const int row_spans = (area.column_count + kSpanColumns - 1) / kSpanColumns;
    const int index = blockIdx.x * kBlockSpans + block_span;
    row = index / row_spans;
    span = index % row_spans;
  }

  int row;
  int span;
};

// code_of(quarter, i) gives the code of the lane's column i in that quarter.
template <typename Codes>
__device__ void store_codes(WeightFormat format, const CodedRow& row, int span,
                            const Codes& code_of) {
  using enum WeightFormat;
  uint32_t nibbles[kQuarters] = {};
  uint32_t bytes[2 * kQuarters] = {};
  uint32_t fifths = 0;
  uint32_t upper_pairs[2] = {};
#pragma unroll
  for (int quarter = 0; quarter < kQuarters; ++quarter) {
#pragma unroll
    for (int at = 0; at < kVectorValues; ++at) {
      const uint32_t code = code_of(quarter, at);
      nibbles[quarter] |= (code & 15) << nibble_shift(at);
      fifths |= (code >> 4) << (nibble_shift(at) + upper_shift(kInt5Offset, quarter));
      upper_pairs[upper_word(kInt6Group16, quarter)] |=
          (code >> 4) << (nibble_shift(at) + upper_shift(kInt6Group16, quarter));
      bytes[2 * quarter + at / 4] |= code << (at % 4 * 8);
    }
  }
  const auto run = [&](int index) -> uint4& {
    return *reinterpret_cast<uint4*>(row.codes + index * kSpanRunBytes);
  };
  const auto uppers = [&](int word) -> uint32_t& {
    return *reinterpret_cast<uint32_t*>(row.scales + span * span_scales_bytes(format) +
                                        upper_offset_bytes(format, word, Lane().column));
  };
  if (format == kInt5Offset) uppers(0) = fifths;
  if (format == kInt6Group16) {
    uppers(0) = upper_pairs[0];
    uppers(1) = upper_pairs[1];
  }
  if (lower_code_bits(format) == 4) {
    run(span) = {nibbles[0], nibbles[1], nibbles[2], nibbles[3]};
  } else {
    run(2 * span) = {bytes[0], bytes[1], bytes[2], bytes[3]};
    run(2 * span + 1) = {bytes[4], bytes[5], bytes[6], bytes[7]};
  }
}

__device__ void store_scale(WeightFormat format, const CodedRow& row, int span, int group,
                            GroupScale scale) {
  std::byte* const scales = row.scales + span * span_scales_bytes(format);
  if (group_scale_bytes(format) == 2) {
    reinterpret_cast<uint16_t*>(scales)[group] =
        format == WeightFormat::kInt4Compact ? compact_group_scale(scale) : scale.bits;
  } else {
    reinterpret_cast<GroupScale*>(scales)[group] = scale;
  }
}

// Padding gets a code and a scale that are finite, since it is multiplied by zeros.
__global__ void pack_kernel(const Matrix matrix, const CodedLayout layout, const CodedArea area,
                            const std::byte* buffer) {
  const WeightFormat format = matrix.format;
  const int lane_column = threadIdx.x % kLanesPerRow;
  const Place place(area, threadIdx.x / kLanesPerRow);
  if (place.row >= area.row_count) return;
  const CodedRow row(matrix, layout, area.first_row + place.row, lane_column);
  const int first_span = area.first_column / kSpanColumns;

  const std::byte* const codes =
      buffer + area.codes_offset_bytes(format) + int64_t{place.row} * area.column_count;
  uint64_t quarters[kQuarters];
#pragma unroll
  for (int quarter = 0; quarter < kQuarters; ++quarter) {
    const int column =
        place.span * kSpanColumns + quarter * kStepColumns + lane_column * kVectorValues;
    quarters[quarter] =
        column < area.column_count ? *reinterpret_cast<const uint64_t*>(codes + column) : 0;
  }
  store_codes(format, row, first_span + place.span, [&](int quarter, int at) {
    return static_cast<uint8_t>(quarters[quarter] >> (8 * at));
  });

  const int span_groups = kSpanColumns / group_columns(format);
  const int row_groups = area.row_groups(format);
  const auto* const scales = reinterpret_cast<const GroupScale*>(buffer) + place.row * row_groups;
  for (int group = lane_column; group < span_groups; group += kLanesPerRow) {
    store_scale(format, row, first_span + place.span, group,
                scales[min(place.span * span_groups + group, row_groups - 1)]);
  }
}

// For Matrix::rounds_inputs. A block has a row, and gives each of its groups the same scale.
__global__ void fit_rows_kernel(const Matrix matrix, const CodedLayout layout, int first_row,
                                const Bf16* buffer) {
  float largest = 0;
#pragma unroll 4
  for (int column = threadIdx.x * kVectorValues; column < matrix.columns;
       column += kThreads * kVectorValues) {
    const Bf16x8 vector = load_vector(buffer + blockIdx.x * matrix.columns + column);
#pragma unroll
    for (const Bf16 value : vector.values) largest = fmaxf(largest, fabsf(widen(value)));
  }
  const GroupScale scale = fit_range(matrix.format, 0, block_largest(largest));
  const CodedRow row(matrix, layout, first_row + blockIdx.x, 0);
  for (int span = threadIdx.x; span < layout.spans; span += kThreads)
    store_scale(matrix.format, row, span, 0, scale);
}

// A thread fits a quarter of a span, and then encodes its lane's share of that span.
__global__ void quantise_kernel(const Matrix matrix, const CodedLayout layout, const CodedArea area,
                                const Bf16* buffer) {
  __shared__ float values[kThreads][kStepColumns + 1];
  __shared__ GroupScale scales[kThreads];
  const WeightFormat format = matrix.format;
  // Neighbours read neighbouring bytes, which is what the bus is quick at.
  for (int round = 0; round < kQuarters; ++round) {
    constexpr int kSpanVectors = kSpanColumns / kVectorValues;
    const int index = round * kThreads + threadIdx.x;
    const Place place(area, index / kSpanVectors);
    const int column = place.span * kSpanColumns + index % kSpanVectors * kVectorValues;
    const bool exists = place.row < area.row_count && column < matrix.columns;
    const Bf16x8 vector =
        exists ? load_vector(buffer + place.row * matrix.columns + column) : Bf16x8{};
#pragma unroll
    for (int at = 0; at < kVectorValues; ++at) {
      values[index / kLanesPerRow][index % kLanesPerRow * kVectorValues + at] =
          widen(vector.values[at]);
    }
  }
  __syncthreads();

  float group[kCompactGroupColumns];
  float lowest = 0;
  float highest = 0;
#pragma unroll
  for (int at = 0; at < kCompactGroupColumns; ++at) {
    group[at] = values[threadIdx.x][at];
    lowest = fminf(lowest, group[at]);
    highest = fmaxf(highest, group[at]);
  }
  for (int distance = 1; distance < kQuarters; distance *= 2) {
    lowest = fminf(lowest, __shfl_xor_sync(kAllLanes, lowest, distance));
    highest = fmaxf(highest, __shfl_xor_sync(kAllLanes, highest, distance));
  }
  const bool is_compact = format == WeightFormat::kInt4Compact;
  scales[threadIdx.x] = is_compact ? fit_compact(group) : fit_range(format, lowest, highest);
  __syncthreads();

  const int lane_column = threadIdx.x % kLanesPerRow;
  const int first_quarter = threadIdx.x - lane_column;
  const Place place(area, threadIdx.x / kLanesPerRow);
  if (place.row >= area.row_count) return;
  const CodedRow row(matrix, layout, area.first_row + place.row, lane_column);
  const GroupScale row_scale =
      matrix.rounds_inputs ? *reinterpret_cast<const GroupScale*>(row.scales) : GroupScale{};
  store_codes(format, row, place.span, [&](int quarter, int at) {
    return encode_weight(format, values[first_quarter + quarter][lane_column * kVectorValues + at],
                         matrix.rounds_inputs ? row_scale : scales[first_quarter + quarter]);
  });
  if (!matrix.rounds_inputs && (is_compact || lane_column == 0)) {
    store_scale(format, row, place.span, lane_column, scales[threadIdx.x]);
  }
}

int block_count(const CodedArea& area) {
  return ceil_div(area.row_count * ceil_div(area.column_count, kSpanColumns), kBlockSpans);
}

}  // namespace

void launch_pack(cudaStream_t stream, const Matrix& matrix, const CodedArea& area,
                 const std::byte* buffer) {
  launch({stream}, pack_kernel, block_count(area), kThreads, 0, matrix, CodedLayout(matrix), area,
         buffer);
}

void launch_quantise(cudaStream_t stream, const Matrix& matrix, int first_row, int row_count,
                     const Bf16* buffer) {
  const CodedArea area{first_row, row_count, 0, matrix.columns};
  if (matrix.rounds_inputs) {
    launch({stream}, fit_rows_kernel, row_count, kThreads, 0, matrix, CodedLayout(matrix),
           first_row, buffer);
  }
  launch({stream}, quantise_kernel, block_count(area), kThreads, 0, matrix, CodedLayout(matrix),
         area, buffer);
}

}  // namespace plimsoll::gpu
