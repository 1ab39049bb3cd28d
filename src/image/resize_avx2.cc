#ifdef __x86_64__

#include <immintrin.h>

#include <algorithm>
#include <cstring>

#include "base/arithmetic.h"
#include "image/pixels.h"
#include "image/resize_kernels.h"

#define PLIMSOLL_AVX2 __attribute__((target("avx2")))

namespace plimsoll::image {
namespace {

// The weights of two neighbouring taps, in every lane.
struct WeightPair {
  __m256i low;
  __m256i high;
};

PLIMSOLL_AVX2 inline WeightPair load_weights(const WeightGroup& group, int tap) {
  int32_t low = 0;
  int32_t high = 0;
  std::memcpy(&low, &group.low[tap], sizeof(low));
  std::memcpy(&high, &group.high[tap], sizeof(high));
  return {_mm256_set1_epi32(low), _mm256_set1_epi32(high)};
}

// Eight weighted sums.
class Sums {
 public:
  PLIMSOLL_AVX2 Sums() : low_(_mm256_set1_epi32(kHalfLevel)), high_(_mm256_setzero_si256()) {}

  // Each lane of `pairs` has the 16-bit levels of two taps.
  PLIMSOLL_AVX2 void add(__m256i pairs, const WeightPair& weights) {
    low_ = _mm256_add_epi32(low_, _mm256_madd_epi16(pairs, weights.low));
    high_ = _mm256_add_epi32(high_, _mm256_madd_epi16(pairs, weights.high));
  }

  PLIMSOLL_AVX2 __m256i levels() const {
    const __m256i sums = _mm256_add_epi32(low_, _mm256_slli_epi32(high_, kLowWeightBits));
    return _mm256_srai_epi32(sums, kWeightFractionBits);
  }

 private:
  __m256i low_;
  __m256i high_;
};

PLIMSOLL_AVX2 void resize_rows(const RowPair& pair, int from_width, const Window* windows,
                               int to_width) {
  const RowPair rows = pair;  // or every store of a byte makes the compiler load it again
  // A group's load passes its last pixel by four bytes, and a store passes its pixel by one.
  const int vector_width = to_width - 1;
  const auto reads_past_row = [&](const Window& window) {
    return window.first + round_up(window.taps, kGroupTaps) + 2 > from_width;
  };
  const __m256i first_taps = _mm256_broadcastsi128_si256(
      _mm_setr_epi8(0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1));
  const __m256i last_taps = _mm256_broadcastsi128_si256(
      _mm_setr_epi8(6, -1, 9, -1, 7, -1, 10, -1, 8, -1, 11, -1, -1, -1, -1, -1));

  int64_t x = 0;
  for (; x < vector_width && !reads_past_row(windows[x]); ++x) {
    const Window& window = windows[x];
    const WeightGroup* group = window.weights;
    int64_t offset = int64_t{window.first} * kRgbPixelBytes;
    Sums sums;
    for (int tap = 0; tap < window.taps; tap += kGroupTaps) {
      const __m256i pixels =
          _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(rows.from[1] + offset),
                              reinterpret_cast<const __m128i*>(rows.from[0] + offset));
      sums.add(_mm256_shuffle_epi8(pixels, first_taps), load_weights(*group, 0));
      sums.add(_mm256_shuffle_epi8(pixels, last_taps), load_weights(*group, 2));
      offset += kGroupTaps * kRgbPixelBytes;
      ++group;
    }
    const __m256i words = _mm256_packs_epi32(sums.levels(), sums.levels());
    const __m256i bytes = _mm256_packus_epi16(words, words);
    _mm_storeu_si32(rows.to[0] + x * kRgbPixelBytes, _mm256_castsi256_si128(bytes));
    _mm_storeu_si32(rows.to[1] + x * kRgbPixelBytes, _mm256_extracti128_si256(bytes, 1));
  }
  const RowPair rest{rows.from, {rows.to[0] + x * kRgbPixelBytes, rows.to[1] + x * kRgbPixelBytes}};
  kPortableResizeKernels.resize_rows(rest, from_width, windows + x, to_width - static_cast<int>(x));
}

PLIMSOLL_AVX2 void mix_rows(const uint8_t* const* rows, const Window& window, int64_t row_bytes,
                            uint8_t* to) {
  constexpr int64_t kStepBytes = sizeof(__m256i);
  if (row_bytes < kStepBytes) return kPortableResizeKernels.mix_rows(rows, window, row_bytes, to);
  const __m256i zero = _mm256_setzero_si256();
  for (int64_t start = 0; start < row_bytes; start += kStepBytes) {
    const int64_t offset = std::min(start, row_bytes - kStepBytes);  // the last step overlaps
    std::array<Sums, 4> sums;
    for (int tap = 0; tap < window.taps; tap += 2) {
      const WeightPair weights = load_weights(window.weights[tap / kGroupTaps], tap % kGroupTaps);
      const uint8_t* const next_row = rows[std::min(tap + 1, window.taps - 1)];
      const __m256i upper =
          _mm256_loadu_si256(reinterpret_cast<const __m256i*>(rows[tap] + offset));
      const __m256i lower = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(next_row + offset));
      const __m256i left = _mm256_unpacklo_epi8(upper, lower);
      const __m256i right = _mm256_unpackhi_epi8(upper, lower);
      sums[0].add(_mm256_unpacklo_epi8(left, zero), weights);
      sums[1].add(_mm256_unpackhi_epi8(left, zero), weights);
      sums[2].add(_mm256_unpacklo_epi8(right, zero), weights);
      sums[3].add(_mm256_unpackhi_epi8(right, zero), weights);
    }
    _mm256_storeu_si256(
        reinterpret_cast<__m256i*>(to + offset),
        _mm256_packus_epi16(_mm256_packs_epi32(sums[0].levels(), sums[1].levels()),
                            _mm256_packs_epi32(sums[2].levels(), sums[3].levels())));
  }
}

constexpr int64_t kVectorFloats = 8;
constexpr int kVectorsAtOnce = 4;
constexpr int64_t kStepFloats = kVectorFloats * kVectorsAtOnce;

PLIMSOLL_AVX2 void mix_rows_to_floats(const uint8_t* const* rows, const float* weights, int taps,
                                      int64_t count, float* to) {
  if (count < kStepFloats) {
    return kPortableResizeKernels.mix_rows_to_floats(rows, weights, taps, count, to);
  }
  for (int64_t start = 0; start < count; start += kStepFloats) {
    const int64_t offset = std::min(start, count - kStepFloats);  // the last step overlaps
    __m256 sums[kVectorsAtOnce] = {};
    for (int tap = 0; tap < taps; ++tap) {
      const __m256 weight = _mm256_set1_ps(weights[tap]);
      const uint8_t* const from = rows[tap] + offset;
#pragma GCC unroll 4
      for (int part = 0; part < kVectorsAtOnce; ++part) {
        const __m256i levels = _mm256_cvtepu8_epi32(_mm_loadu_si64(from + part * kVectorFloats));
        sums[part] = _mm256_add_ps(sums[part], _mm256_mul_ps(_mm256_cvtepi32_ps(levels), weight));
      }
    }
#pragma GCC unroll 4
    for (int part = 0; part < kVectorsAtOnce; ++part) {
      _mm256_storeu_ps(to + offset + part * kVectorFloats, sums[part]);
    }
  }
}

// Several pixels at once, since each sum waits for its last addition.
PLIMSOLL_AVX2 void resize_float_row(const float* from, int channels, const FloatWindows& windows,
                                    float* to) {
  if (channels > kChannelLanes || windows.count < kVectorsAtOnce) {
    return kPortableResizeKernels.resize_float_row(from, channels, windows, to);
  }
  const int64_t taps = windows.taps;
  for (int start = 0; start < windows.count; start += kVectorsAtOnce) {
    const int64_t x = std::min(start, windows.count - kVectorsAtOnce);
    const float* const weights = windows.weights + x * taps;
    const float* pixels[kVectorsAtOnce];
    __m128 sums[kVectorsAtOnce] = {};
#pragma GCC unroll 4
    for (int part = 0; part < kVectorsAtOnce; ++part) {
      pixels[part] = from + int64_t{windows.firsts[x + part]} * channels;
    }
    for (int64_t tap = 0; tap < taps; ++tap) {
#pragma GCC unroll 4
      for (int part = 0; part < kVectorsAtOnce; ++part) {
        sums[part] = _mm_add_ps(sums[part], _mm_mul_ps(_mm_loadu_ps(pixels[part] + tap * channels),
                                                       _mm_set1_ps(weights[part * taps + tap])));
      }
    }
#pragma GCC unroll 4
    for (int part = 0; part < kVectorsAtOnce; ++part) {
      _mm_storeu_ps(to + (x + part) * kChannelLanes, sums[part]);
    }
  }
}

PLIMSOLL_AVX2 void round_to_levels(const float* from, int64_t count, uint8_t* to) {
  int64_t index = 0;
  for (; index + kVectorFloats <= count; index += kVectorFloats) {
    const __m256 raised = _mm256_add_ps(_mm256_loadu_ps(from + index), _mm256_set1_ps(0.5F));
    const __m256i levels = _mm256_cvttps_epi32(_mm256_min_ps(_mm256_set1_ps(255), raised));
    const __m128i words =
        _mm_packs_epi32(_mm256_castsi256_si128(levels), _mm256_extracti128_si256(levels, 1));
    _mm_storeu_si64(to + index, _mm_packus_epi16(words, words));
  }
  kPortableResizeKernels.round_to_levels(from + index, count - index, to + index);
}

}  // namespace

constinit const ResizeKernels kAvx2ResizeKernels = {resize_rows, mix_rows, mix_rows_to_floats,
                                                    resize_float_row, round_to_levels};

}  // namespace plimsoll::image

#endif
