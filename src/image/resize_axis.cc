#include "image/resize_axis.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/arithmetic.h"

// Equality with Pillow rests on the order of the floating-point operations in this file.

namespace plimsoll::image {
namespace {

double filter_radius(Filter filter) {
  return filter == Filter::kBilinear ? 1 : filter == Filter::kBicubic ? 2 : 3;
}

double sinc(double turns) {
  const double angle = turns * std::numbers::pi;
  return turns == 0 ? 1 : std::sin(angle) / angle;
}

double catmull_rom(double distance) {
  if (distance < 1) return (1.5 * distance - 2.5) * distance * distance + 1;
  return -0.5 * (((distance - 5) * distance + 8) * distance - 4);
}

double filter_height(Filter filter, double distance) {
  if (distance >= filter_radius(filter)) return 0;
  if (filter == Filter::kBilinear) return 1 - distance;
  if (filter == Filter::kBicubic) return catmull_rom(distance);
  return sinc(distance) * sinc(distance / 3);
}

// Adds a half and truncates, which differs from std::lround just below a tie.
int round_as_pillow(double value) {
  return static_cast<int>(value + std::copysign(0.5, value));
}

}  // namespace

ResizeAxis::ResizeAxis(int from_pixels, int to_pixels, Filter filter)
    : from_pixels_(from_pixels),
      to_pixels_(to_pixels),
      filter_(filter),
      step_pixels_(static_cast<double>(from_pixels) / to_pixels),
      stretch_(std::max(step_pixels_, 1.0)),
      radius_pixels_(filter_radius(filter) * stretch_),
      most_taps_(
          static_cast<int>(std::min<double>(2 * std::ceil(radius_pixels_) + 1, from_pixels))) {}

int ResizeAxis::most_groups() const {
  return ceil_div(most_taps_, kGroupTaps);
}

Window ResizeAxis::window(int to_pixel, double* scratch, WeightGroup* weights) const {
  const double centre = (to_pixel + 0.5) * step_pixels_;
  const int first = std::max(round_as_pillow(centre - radius_pixels_), 0);
  const int taps = std::min(round_as_pillow(centre + radius_pixels_), from_pixels_) - first;
  const double shrink = 1 / stretch_;
  double total = 0;
  for (int tap = 0; tap < taps; ++tap) {
    scratch[tap] = filter_height(filter_, std::abs((first + tap - centre + 0.5) * shrink));
    total += scratch[tap];
  }
  weights[(taps - 1) / kGroupTaps] = {};
  for (int tap = 0; tap < taps; ++tap) {
    const int weight = round_as_pillow(scratch[tap] / total * (1 << kWeightFractionBits));
    WeightGroup& group = weights[tap / kGroupTaps];
    group.low[tap % kGroupTaps] = static_cast<int16_t>(weight & ((1 << kLowWeightBits) - 1));
    group.high[tap % kGroupTaps] = static_cast<int16_t>(weight >> kLowWeightBits);
  }
  return {first, taps, weights};
}

}  // namespace plimsoll::image
