#include <algorithm>

#include "image/pixels.h"
#include "image/resize_kernels.h"

namespace plimsoll::image {
namespace {

uint8_t to_level(int32_t sum) {
  return static_cast<uint8_t>(std::clamp((sum + kHalfLevel) >> kWeightFractionBits, 0, 255));
}

void resize_rows(const RowPair& rows, int /*from_width*/, const Window* windows, int to_width) {
  for (int64_t x = 0; x < to_width; ++x) {
    const Window& window = windows[x];
    std::array<std::array<int32_t, kRgbPixelBytes>, 2> sums{};
    for (int tap = 0; tap < window.taps; ++tap) {
      const int32_t weight = window.weight(tap);
#pragma GCC unroll 2
      for (int row = 0; row < 2; ++row) {
        const uint8_t* const pixel =
            rows.from[row] + (int64_t{window.first} + tap) * kRgbPixelBytes;
        sums[row][0] += pixel[0] * weight;
        sums[row][1] += pixel[1] * weight;
        sums[row][2] += pixel[2] * weight;
      }
    }
    for (int row = 0; row < 2; ++row) {
      std::ranges::transform(sums[row], rows.to[row] + x * kRgbPixelBytes, to_level);
    }
  }
}

// A constant count lets the compiler use vectors.
template <int kBytes>
void mix_bytes(const uint8_t* const* rows, const Window& window, int64_t offset, uint8_t* to) {
  std::array<int32_t, kBytes> sums{};
  for (int tap = 0; tap < window.taps; ++tap) {
    const int32_t weight = window.weight(tap);
    const uint8_t* const from = rows[tap] + offset;
    for (int byte = 0; byte < kBytes; ++byte) sums[byte] += from[byte] * weight;
  }
  std::ranges::transform(sums, to + offset, to_level);
}

void mix_rows(const uint8_t* const* rows, const Window& window, int64_t row_bytes, uint8_t* to) {
  constexpr int kStepBytes = 64;
  int64_t offset = 0;
  for (; offset + kStepBytes <= row_bytes; offset += kStepBytes) {
    mix_bytes<kStepBytes>(rows, window, offset, to);
  }
  for (; offset < row_bytes; ++offset) mix_bytes<1>(rows, window, offset, to);
}

template <int kCount>
void mix_floats(const uint8_t* const* rows, const float* weights, int taps, int64_t offset,
                float* to) {
  std::array<float, kCount> sums{};
  for (int tap = 0; tap < taps; ++tap) {
    const float weight = weights[tap];
    const uint8_t* const from = rows[tap] + offset;
    for (int index = 0; index < kCount; ++index) {
      sums[index] += static_cast<float>(from[index]) * weight;
    }
  }
  std::ranges::copy(sums, to + offset);
}

void mix_rows_to_floats(const uint8_t* const* rows, const float* weights, int taps, int64_t count,
                        float* to) {
  constexpr int kStep = 64;
  int64_t offset = 0;
  for (; offset + kStep <= count; offset += kStep) {
    mix_floats<kStep>(rows, weights, taps, offset, to);
  }
  for (; offset < count; ++offset) mix_floats<1>(rows, weights, taps, offset, to);
}

void resize_float_row(const float* from, int channels, const FloatWindows& windows, float* to) {
  for (int64_t x = 0; x < windows.count; ++x) {
    const float* const weights = windows.weights + x * windows.taps;
    for (int channel = 0; channel < channels; channel += kChannelLanes) {
      const float* pixel = from + int64_t{windows.firsts[x]} * channels + channel;
      std::array<float, kChannelLanes> sums{};
      for (int tap = 0; tap < windows.taps; ++tap, pixel += channels) {
        for (int lane = 0; lane < kChannelLanes; ++lane) sums[lane] += pixel[lane] * weights[tap];
      }
      to = std::ranges::copy(sums, to).out;
    }
  }
}

void round_to_levels(const float* from, int64_t count, uint8_t* to) {
  for (int64_t index = 0; index < count; ++index) {
    const float raised = from[index] + 0.5F;
    to[index] = static_cast<uint8_t>(raised > 0 ? std::min(raised, 255.0F) : 0);
  }
}

}  // namespace

constinit const ResizeKernels kPortableResizeKernels = {resize_rows, mix_rows, mix_rows_to_floats,
                                                        resize_float_row, round_to_levels};

}  // namespace plimsoll::image
