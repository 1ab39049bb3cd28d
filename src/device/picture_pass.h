#pragma once

// All that follows the decoding of a picture, as one pass: plain data that any device can run.

#include <cstdint>

#include "base/tensor.h"

namespace plimsoll {

enum class PictureFilter : uint8_t { kNearest, kTriangle, kCubic, kLanczos, kGaussian };

// Resizing, cropping and flipping along one axis. Source pixel j lies from j to j + 1.
struct PictureAxis {
  int count = 0;  // of the result's pixels
  // A tap outside these reads the nearer of the two.
  int first_source = 0;
  int last_source = 0;
  double first_centre = 0.5;  // of the result's first pixel, in the source
  double step = 1;            // to the next one; negative for a flip
  float radius = 0.5F;        // of the filter, in the source
  PictureFilter filter = PictureFilter::kNearest;
  // DALI finds the nearest rows by a running sum in floats, whose error decides each tie. These
  // describe that sum, unless the step is 0.
  float sum_start = 0;
  float sum_step = 0;
};

// From one element to the next along a picture's axes, in elements.
struct PictureStrides {
  int64_t y = 0;
  int64_t x = 0;
  int64_t channel = 0;
};

// One step of the arithmetic on each element.
struct ElementStep {
  enum class Kind : uint8_t {
    kCast,
    kAdd,
    kSubtract,
    kSubtractFrom,
    kMultiply,
    kDivide,
    kDivideInto
  };

  Kind kind = Kind::kCast;
  ElementType type = ElementType::kFloat32;  // of its result
  // Where its operand lies among the pipeline's constants. A stride of 0 broadcasts.
  int64_t first_constant = 0;
  PictureStrides constant_strides;
};

inline constexpr int kMostPictureChannels = 3;
inline constexpr int kMostElementSteps = 16;

// Reads interleaved 8-bit RGB. Each element is resampled in floats, then goes through the steps.
struct PicturePass {
  PictureAxis y;
  PictureAxis x;
  int channel_count = kMostPictureChannels;
  int source_channels[kMostPictureChannels] = {0, 1, 2};
  int step_count = 0;
  ElementStep steps[kMostElementSteps];
  ElementType result_type = ElementType::kFloat32;
  PictureStrides result_strides;
};

}  // namespace plimsoll
