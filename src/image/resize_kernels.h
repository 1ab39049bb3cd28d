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

struct ResizeKernels {
  // Writes `to_width` pixels of each row, one for each window.
  void (*resize_rows)(const RowPair& rows, int from_width, const Window* windows, int to_width);
  // Writes the weighted sum of rows[0] to rows[window.taps - 1].
  void (*mix_rows)(const uint8_t* const* rows, const Window& window, int64_t row_bytes,
                   uint8_t* to);
};

extern const ResizeKernels kPortableResizeKernels;
extern const ResizeKernels kAvx2ResizeKernels;

}  // namespace plimsoll::image
