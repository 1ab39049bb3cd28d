#pragma once

// Stretching::kBicubic along one axis, for every device.

namespace plimsoll {

// The four rows or columns of a table around a patch's centre, and the share of each.
class BicubicTaps {
 public:
  static constexpr int kCount = 4;

  constexpr BicubicTaps(int place, int grid_side, int table_side) : last_(table_side - 1) {
    // In halves of a grid's step, and one cell further on, so that it is not negative.
    const int centre = (2 * place + 1) * table_side + grid_side;
    first_ = centre / (2 * grid_side) - 2;
    fraction_ = static_cast<float>(centre % (2 * grid_side)) / static_cast<float>(2 * grid_side);
  }

  constexpr int cell(int tap) const {
    const int cell = first_ + tap;
    return cell < 0 ? 0 : cell > last_ ? last_ : cell;
  }

  // Keys's cubic, with PyTorch's slope.
  constexpr float share(int tap) const {
    constexpr float kSlope = -0.75F;
    const auto offset = static_cast<float>(tap - 1);
    const float distance = tap < 2 ? fraction_ - offset : offset - fraction_;
    return tap == 1 || tap == 2 ? ((kSlope + 2) * distance - (kSlope + 3)) * distance * distance + 1
                                : kSlope * (((distance - 5) * distance + 8) * distance - 4);
  }

 private:
  int last_;
  int first_ = 0;
  float fraction_ = 0;
};

}  // namespace plimsoll
