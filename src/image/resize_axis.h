#pragma once

#include "image/resize.h"
#include "image/resize_kernels.h"

namespace plimsoll::image {

// The weights that turn `from_pixels` along one axis into `to_pixels`.
class ResizeAxis {
 public:
  ResizeAxis(int from_pixels, int to_pixels, Filter filter);

  bool changes_size() const { return from_pixels_ != to_pixels_; }
  int most_taps() const { return most_taps_; }
  int most_groups() const;

  // Fills `weights`, which holds most_groups(). `scratch` holds most_taps().
  Window window(int to_pixel, double* scratch, WeightGroup* weights) const;

 private:
  int from_pixels_;
  int to_pixels_;
  Filter filter_;
  double step_pixels_;    // in the source, between two pixels of the result
  double stretch_;        // of the filter, which is what keeps a reduction from aliasing
  double radius_pixels_;  // in the source
  int most_taps_;
};

}  // namespace plimsoll::image
