// From a JPEG's planes to an output tensor in one kernel. A block makes a piece of one row: it
// mixes the source's rows into shared memory, a chunk of columns at a time, and then mixes those
// columns.

#include "device/cuda/kernel_tools.cuh"
#include "device/cuda/picture_kernels.h"
#include "device/picture_math.h"

namespace plimsoll::gpu {
namespace {

constexpr int kThreads = 256;
constexpr int kThreadColumns = 4;
constexpr int kChunkColumns = kThreads * kThreadColumns;

__device__ int clamped(int value, int least, int most) {
  return min(max(value, least), most);
}

__device__ int clamped_tap(const PictureAxis& axis, int tap) {
  return clamped(tap, axis.first_source, axis.last_source);
}

// Interpolated and rounded as libjpeg does, so that both devices see the same colours.
__device__ int chroma_at(const PlanarPicture& picture, const uint8_t* plane, int x, int y) {
  if (!picture.halves_x) return plane[y * picture.chroma_row_bytes + x];
  const int near_x = x / 2;
  const int far_x = clamped(near_x + (x % 2 * 2 - 1), 0, picture.chroma_width - 1);
  if (!picture.halves_y) {
    const uint8_t* const row = plane + y * picture.chroma_row_bytes;
    return (3 * row[near_x] + row[far_x] + 1 + x % 2) >> 2;
  }
  const int far_y = clamped(y / 2 + (y % 2 * 2 - 1), 0, picture.chroma_height - 1);
  const uint8_t* const near = plane + y / 2 * picture.chroma_row_bytes;
  const uint8_t* const far = plane + far_y * picture.chroma_row_bytes;
  return (9 * near[near_x] + 3 * (far[near_x] + near[far_x]) + far[far_x] + 8 - x % 2) >> 4;
}

__device__ float as_level(float value) {
  return fminf(fmaxf(rintf(value), 0), 255);
}

__device__ float3 rgb_at(const PlanarPicture& picture, int x, int y) {
  const float luma = picture.luma[y * picture.luma_row_bytes + x];
  if (picture.blue == nullptr) return {luma, luma, luma};
  const auto blue = static_cast<float>(chroma_at(picture, picture.blue, x, y) - 128);
  const auto red = static_cast<float>(chroma_at(picture, picture.red, x, y) - 128);
  return {as_level(luma + 1.402F * red), as_level(luma - 0.34414F * blue - 0.71414F * red),
          as_level(luma + 1.772F * blue)};
}

__device__ void add_weighted(float3& sum, float weight, float3 value) {
  sum = {sum.x + weight * value.x, sum.y + weight * value.y, sum.z + weight * value.z};
}

__device__ void mix_rows(const PlanarPicture& picture, const PictureAxis& axis, int row,
                         int first_column, int last_column, float3* mixed) {
  const TapRange taps = tap_range(axis, row);
  float3 sums[kThreadColumns] = {};
  float total = 0;
  for (int tap = taps.first; tap < taps.first + taps.count; ++tap) {
    const float weight = tap_weight(axis, row, tap);
    if (weight == 0) continue;
    total += weight;
#pragma unroll
    for (int part = 0; part < kThreadColumns; ++part) {
      const int column = first_column + part * kThreads + threadIdx.x;
      if (column > last_column) continue;
      add_weighted(sums[part], weight, rgb_at(picture, column, clamped_tap(axis, tap)));
    }
  }
#pragma unroll
  for (int part = 0; part < kThreadColumns; ++part) {
    mixed[part * kThreads + threadIdx.x] = {sums[part].x / total, sums[part].y / total,
                                            sums[part].z / total};
  }
}

__device__ int64_t offset_of(const PictureStrides& strides, int y, int x, int channel) {
  return y * strides.y + x * strides.x + channel * strides.channel;
}

// Neighbouring threads write neighbouring elements, which matters across the bus.
__device__ void finish_elements(const PicturePass& pass, const double* constants,
                                const float3* pixels, int row, int first_x, int count,
                                std::byte* result) {
  const bool is_interleaved = pass.result_strides.channel == 1;
  for (int element = threadIdx.x; element < count * pass.channel_count; element += kThreads) {
    const int pixel = is_interleaved ? element / pass.channel_count : element % count;
    const int channel = is_interleaved ? element % pass.channel_count : element / count;
    const int x = first_x + pixel;
    double value = (&pixels[pixel].x)[pass.source_channels[channel]];
    for (int index = 0; index < pass.step_count; ++index) {
      const ElementStep& step = pass.steps[index];
      const int64_t at = step.first_constant + offset_of(step.constant_strides, row, x, channel);
      value = apply_step(step, value, step.kind == ElementStep::Kind::kCast ? 0 : constants[at]);
    }
    const int64_t offset = offset_of(pass.result_strides, row, x, channel);
    store_element(pass.result_type, value, result + offset * element_bytes(pass.result_type));
  }
}

__global__ void __launch_bounds__(kThreads, 3)
    run_pass(const __grid_constant__ PlanarPicture picture,
             const __grid_constant__ PicturePass pass, const double* constants, std::byte* result) {
  __shared__ float3 mixed[kChunkColumns];
  const int pieces = (pass.x.count + kThreads - 1) / kThreads;
  const int row = blockIdx.x / pieces;
  const int first_x = blockIdx.x % pieces * kThreads;
  const int count = min(kThreads, pass.x.count - first_x);
  const int x = first_x + min(static_cast<int>(threadIdx.x), count - 1);
  const TapRange taps = tap_range(pass.x, x);
  const int one_end = tap_range(pass.x, first_x).first;
  const int other_end = tap_range(pass.x, first_x + count - 1).first;
  const int last_column = clamped_tap(pass.x, max(one_end, other_end) + taps.count - 1);

  float3 sum = {};
  float total = 0;
  for (int chunk = clamped_tap(pass.x, min(one_end, other_end)); chunk <= last_column;
       chunk += kChunkColumns) {
    mix_rows(picture, pass.y, row, chunk, last_column, mixed);
    __syncthreads();
    for (int tap = taps.first; tap < taps.first + taps.count; ++tap) {
      const int column = clamped_tap(pass.x, tap) - chunk;
      if (column < 0 || column >= kChunkColumns) continue;
      const float weight = tap_weight(pass.x, x, tap);
      total += weight;
      add_weighted(sum, weight, mixed[column]);
    }
    __syncthreads();
  }
  mixed[threadIdx.x] = {sum.x / total, sum.y / total, sum.z / total};
  __syncthreads();
  finish_elements(pass, constants, mixed, row, first_x, count, result);
}

}  // namespace

void launch_picture_pass(cudaStream_t stream, const PlanarPicture& picture, const PicturePass& pass,
                         const double* constants, std::byte* result) {
  const unsigned blocks = (pass.x.count + kThreads - 1) / kThreads * unsigned(pass.y.count);
  if (blocks > 0) launch({stream}, run_pass, blocks, kThreads, 0, picture, pass, constants, result);
}

}  // namespace plimsoll::gpu
