#include "image/resample.h"

#include "device/picture_math.h"

namespace plimsoll::image {
namespace {

// A window is moved to lie inside the picture.
int window_start(const PictureAxis& axis, int result_pixel) {
  return std::clamp(tap_range(axis, result_pixel).first, axis.first_source,
                    axis.last_source + 1 - window_pixels(axis));
}

// Returns where the window starts.
int weigh_window(const PictureAxis& axis, int result_pixel, float* weights) {
  const int start = window_start(axis, result_pixel);
  const int pixels = window_pixels(axis);
  const TapRange taps = tap_range(axis, result_pixel);
  std::fill_n(weights, pixels, 0.0F);
  float total = 0;
  for (int tap = taps.first; tap < taps.first + taps.count; ++tap) {
    const float weight = tap_weight(axis, result_pixel, tap);
    weights[std::clamp(tap, axis.first_source, axis.last_source) - start] += weight;
    total += weight;
  }
  for (int pixel = 0; pixel < pixels; ++pixel) weights[pixel] /= total;
  return start;
}

}  // namespace

int window_pixels(const PictureAxis& axis) {
  return std::min(tap_count(axis), axis.last_source - axis.first_source + 1);
}

Resampler::Resampler(const PictureAxis& y, const PictureAxis& x, int channels, WorkParts& work)
    : y_(y),
      x_(x),
      channels_(channels),
      y_taps_(window_pixels(y)),
      x_taps_(window_pixels(x)),
      first_column_(std::min(window_start(x, 0), window_start(x, x.count - 1))),
      columns_(std::abs(window_start(x, 0) - window_start(x, x.count - 1)) + x_taps_),
      rows_(work.take<const uint8_t*>(y_taps_)),
      y_weights_(work.take<float>(y_taps_)),
      x_firsts_(work.take<int>(x.count)),
      x_weights_(work.take<float>(int64_t{x.count} * x_taps_)),
      mixed_(work.take<float>(mixed_floats() + kChannelLanes)),
      result_(work.take<float>(x.count * pixel_floats())),
      levels_(work.take<uint8_t>(x.count * pixel_floats())) {}

void Resampler::start() {
  for (int x = 0; x < x_.count; ++x) {
    x_firsts_[x] = weigh_window(x_, x, x_weights_ + int64_t{x} * x_taps_) - first_column_;
  }
  std::fill_n(mixed_ + mixed_floats(), kChannelLanes, 0.0F);
}

const uint8_t* Resampler::levels() {
  kernels_.round_to_levels(result_, x_.count * pixel_floats(), levels_);
  return levels_;
}

int Resampler::weigh_rows(int y) {
  return weigh_window(y_, y, y_weights_);
}

const float* Resampler::resize_mixed() {
  kernels_.resize_float_row(mixed_, channels_, {x_.count, x_taps_, x_firsts_, x_weights_}, result_);
  return result_;
}

}  // namespace plimsoll::image
