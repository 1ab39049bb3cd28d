#pragma once

#include <algorithm>
#include <cstdint>

#include "device/picture_pass.h"
#include "image/resize_kernels.h"
#include "image/work_parts.h"

namespace plimsoll::image {

// How many neighbouring source pixels make one of the result.
int window_pixels(const PictureAxis& axis);

// Drives the resize kernels as DALI resizes, a row at a time. Where Pillow rounds after each axis
// and drops the taps outside the picture, this keeps floats and repeats the edge.
class Resampler {
 public:
  // Only takes its parts of `work`.
  Resampler(const PictureAxis& y, const PictureAxis& x, int channels, WorkParts& work);

  void start();

  // From one pixel of a resulting row to the next.
  int64_t pixel_floats() const { return round_up(int64_t{channels_}, kChannelLanes); }

  // `source_row(y)` points at interleaved bytes. It is asked for a window's rows from the top down.
  const float* row_from_levels(int y, const auto& source_row) {
    const int first = weigh_rows(y);
    for (int tap = 0; tap < y_taps_; ++tap) {
      rows_[tap] = source_row(first + tap) + int64_t{first_column_} * channels_;
    }
    kernels_.mix_rows_to_floats(rows_, y_weights_, y_taps_, mixed_floats(), mixed_);
    return resize_mixed();
  }

  // `add_row(y, first_column, columns, weight, sums)` adds to interleaved floats.
  const float* row_from_any(int y, const auto& add_row) {
    const int first = weigh_rows(y);
    std::fill_n(mixed_, mixed_floats(), 0.0F);
    for (int tap = 0; tap < y_taps_; ++tap) {
      add_row(first + tap, first_column_, columns_, y_weights_[tap], mixed_);
    }
    return resize_mixed();
  }

  // Rounds the latest row.
  const uint8_t* levels();

 private:
  int64_t mixed_floats() const { return int64_t{columns_} * channels_; }
  int weigh_rows(int y);
  const float* resize_mixed();

  const ResizeKernels& kernels_ = best_resize_kernels();
  PictureAxis y_;
  PictureAxis x_;
  int channels_;
  int y_taps_;
  int x_taps_;
  int first_column_;  // of those that the result draws on
  int columns_;
  const uint8_t** rows_;
  float* y_weights_;
  int* x_firsts_;
  float* x_weights_;
  float* mixed_;
  float* result_;
  uint8_t* levels_;
};

}  // namespace plimsoll::image
