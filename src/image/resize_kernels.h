#pragma once

#include <array>
#include <cstdint>

namespace plimsoll::image {

// Weights are fixed-point numbers, split in two so that 16-bit multipliers give exact products.
inline constexpr int kWeightFractionBits = 22;
inline constexpr int kLowWeightBits = 11;
inline constexpr int32_t kHalfLevel = 1 << (kWeightFractionBits - 1);
inline constexpr int kGroupTaps = 4;

struct WeightGroup {
  std::array<int16_t, kGroupTaps> low;
  std::array<int16_t, kGroupTaps> high;
};

// The source pixels, along one axis, that make one pixel of the result.
struct Window {
  int first;
  int taps;
  const WeightGroup* weights;  // zero from `taps` to the end of the last group

  int32_t weight(int tap) const {
    const WeightGroup& group = weights[tap / kGroupTaps];
    return group.high[tap % kGroupTaps] * (1 << kLowWeightBits) + group.low[tap % kGroupTaps];
  }
};

// Two rows share each load of the weights. They may be the same row.
struct RowPair {
  std::array<const uint8_t*, 2> from;
  std::array<uint8_t*, 2> to;
};

// Channels are resampled this many at a time, so a pixel of floats is padded to a multiple.
inline constexpr int kChannelLanes = 4;

// A Window for each pixel of a row, with weights that are floats.
struct FloatWindows {
  int count;
  int taps;  // of each
  const int* firsts;
  const float* weights;
};

// Every build gives the same bits.
struct ResizeKernels {
  // Writes `to_width` pixels of each row, one for each window.
  void (*resize_rows)(const RowPair& rows, int from_width, const Window* windows, int to_width);
  // Writes the weighted sum of rows[0] to rows[window.taps - 1].
  void (*mix_rows)(const uint8_t* const* rows, const Window& window, int64_t row_bytes,
                   uint8_t* to);

  // As mix_rows, but with no rounding.
  void (*mix_rows_to_floats)(const uint8_t* const* rows, const float* weights, int taps,
                             int64_t count, float* to);
  // Writes padded pixels from ones that are not, and reads up to kChannelLanes floats past those.
  void (*resize_float_row)(const float* from, int channels, const FloatWindows& windows, float* to);
  // Saturates, and rounds halves up.
  void (*round_to_levels)(const float* from, int64_t count, uint8_t* to);
};

extern const ResizeKernels kPortableResizeKernels;
extern const ResizeKernels kAvx2ResizeKernels;

const ResizeKernels& best_resize_kernels();

}  // namespace plimsoll::image
