#pragma once

// The arithmetic of a PicturePass, shared by every device so that each makes the same picture.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/any_device.h"
#include "device/picture_pass.h"

namespace plimsoll {

struct TapRange {
  int first;
  int count;
};

PLIMSOLL_ANY_DEVICE inline double source_centre(const PictureAxis& axis, int result_pixel) {
  return axis.first_centre + axis.step * result_pixel;
}

// The greatest that is not above the value's size.
PLIMSOLL_ANY_DEVICE inline float power_of_two_under(float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof(bits));
  bits &= 0x7f800000U;
  memcpy(&value, &bits, sizeof(bits));
  return value;
}

// As `count` additions in floats would leave it. Between two powers of two, all but the first of
// them add the same amount.
PLIMSOLL_ANY_DEVICE inline float running_sum(float sum, float step, int count) {
  while (count-- > 0) {
    const float low = power_of_two_under(sum);
    sum += step;
    if (power_of_two_under(sum) != low) continue;
    const double stride = static_cast<double>(sum + step) - sum;
    if (stride == 0) break;
    const float room = (sum > 0) == (step > 0) ? 2 * low - fabsf(sum) : fabsf(sum) - low;
    const double leap = fmin(fmax(floor(room / fabs(stride)) - 2, 0.0), 1.0 * count);
    sum = static_cast<float>(sum + leap * stride);
    count -= static_cast<int>(leap);
  }
  return sum;
}

// The same for each pixel of the result.
PLIMSOLL_ANY_DEVICE inline int tap_count(const PictureAxis& axis) {
  return axis.filter == PictureFilter::kNearest ? 1 : static_cast<int>(ceilf(2 * axis.radius));
}

// The caller clamps each tap to first_source..last_source. A position is rounded to a float first,
// since that decides DALI's ties.
PLIMSOLL_ANY_DEVICE inline TapRange tap_range(const PictureAxis& axis, int result_pixel) {
  const double centre = source_centre(axis, result_pixel);
  if (axis.sum_step != 0) {
    const auto additions = static_cast<int>(rint((centre - axis.sum_start) / axis.sum_step));
    return {static_cast<int>(floorf(running_sum(axis.sum_start, axis.sum_step, additions))), 1};
  }
  const float first = axis.filter == PictureFilter::kNearest
                          ? floorf(static_cast<float>(centre))
                          : ceilf(static_cast<float>(centre - 0.5 - axis.radius));
  return {static_cast<int>(first), tap_count(axis)};
}

// `reach` is the distance from the centre, in radii.
PLIMSOLL_ANY_DEVICE inline float filter_weight(PictureFilter filter, float reach) {
  if (filter == PictureFilter::kNearest) return 1;
  if (filter == PictureFilter::kGaussian) {
    // DALI's table of this bell ends above zero, and falls to it over one more of its 32 steps.
    constexpr float kRim = 0.018315639F;
    return reach <= 1 ? expf(-4 * reach * reach) : kRim * fmaxf(0, 1 - 32 * (reach - 1));
  }
  if (reach >= 1) return 0;
  if (filter == PictureFilter::kTriangle) return 1 - reach;
  if (filter == PictureFilter::kCubic) {
    const float x = 2 * reach;
    return x < 1 ? (1.5F * x - 2.5F) * x * x + 1 : ((2.5F - 0.5F * x) * x - 4) * x + 2;
  }
  if (reach < 1e-5F) return 1;
  // sin(3a) from sin(a), which keeps the angle under pi.
  const float angle = 3.14159265F * reach;
#ifdef __CUDA_ARCH__
  const float sine = sinpif(reach);  // sinf() needs a stack
#else
  const float sine = sinf(angle);
#endif
  return sine * sine * (3 - 4 * sine * sine) / (3 * angle * angle);
}

// Of an unclamped tap. The caller divides by the sum over the range.
PLIMSOLL_ANY_DEVICE inline float tap_weight(const PictureAxis& axis, int result_pixel,
                                            int source_pixel) {
  const auto distance = static_cast<float>(source_pixel + 0.5 - source_centre(axis, result_pixel));
  return filter_weight(axis.filter, fabsf(distance) / axis.radius);
}

PLIMSOLL_ANY_DEVICE constexpr bool is_floating(ElementType type) {
  return type >= ElementType::kFloat16;
}

PLIMSOLL_ANY_DEVICE constexpr bool is_signed_integer(ElementType type) {
  return type >= ElementType::kInt8 && type <= ElementType::kInt64;
}

// Rounds to nearest, ties to even.
PLIMSOLL_ANY_DEVICE inline uint16_t to_half_bits(float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof(bits));
  const uint32_t sign = bits >> 16 & 0x8000U;
  const uint32_t size = bits & 0x7fffffffU;
  uint32_t half = 0x7c00U;
  if (size > 0x7f800000U) {
    half = 0x7e00U;
  } else if (size < 0x38800000U) {  // subnormal
    half = static_cast<uint32_t>(rintf(fabsf(value) * 0x1p24F));
  } else if (size < 0x47800000U) {
    half = (size - 0x38000000U + 0xfffU + (size >> 13 & 1U)) >> 13;
  }
  return static_cast<uint16_t>(sign | half);
}

PLIMSOLL_ANY_DEVICE inline float from_half_bits(uint16_t half) {
  const uint32_t size = half & 0x7fffU;
  float value = static_cast<float>(size) * 0x1p-24F;
  if (size >= 0x400U) {
    const uint32_t bits = (size << 13) + (size >= 0x7c00U ? 0x70000000U : 0x38000000U);
    memcpy(&value, &bits, sizeof(bits));
  }
  return (half & 0x8000U) != 0 ? -value : value;
}

// Rounds, with ties away from zero for an integer, and saturates.
PLIMSOLL_ANY_DEVICE inline double cast_element(ElementType type, double value) {
  if (type == ElementType::kFloat32) return static_cast<float>(value);
  if (type == ElementType::kFloat64) return value;
  if (type == ElementType::kFloat16) {
    constexpr double kMostHalf = 65504;
    const double held = fabs(value) > kMostHalf ? copysign(kMostHalf, value) : value;
    return from_half_bits(to_half_bits(static_cast<float>(held)));
  }
  if (type == ElementType::kBool) return value != 0 ? 1 : 0;
  if (value != value) return 0;
  const int bits = 8 * element_bytes(type) - (is_signed_integer(type) ? 1 : 0);
  const double end = 2 * static_cast<double>(uint64_t{1} << (bits - 1));
  return fmin(fmax(round(value), is_signed_integer(type) ? -end : 0.0), end - 1);
}

// Two's complement. A double cannot hold the largest 64-bit integers, so 2^63 and 2^64 stand in.
PLIMSOLL_ANY_DEVICE inline uint64_t integer_bits(ElementType type, double value) {
  if (value < 0) return static_cast<uint64_t>(static_cast<int64_t>(value));
  if (type == ElementType::kInt64 && value >= 0x1p63) return ~uint64_t{0} >> 1;
  return value >= 0x1p64 ? ~uint64_t{0} : static_cast<uint64_t>(value);
}

// Wraps around, as C does.
PLIMSOLL_ANY_DEVICE inline double wrap_integer(ElementType type, uint64_t bits) {
  const int spare_bits = 64 - 8 * element_bytes(type);
  const uint64_t high = bits << spare_bits;
  return is_signed_integer(type) ? static_cast<double>(static_cast<int64_t>(high) >> spare_bits)
                                 : static_cast<double>(high >> spare_bits);
}

template <typename Number>
PLIMSOLL_ANY_DEVICE inline Number combine_numbers(ElementStep::Kind kind, Number value,
                                                  Number operand) {
  switch (kind) {
    case ElementStep::Kind::kAdd:
      return value + operand;
    case ElementStep::Kind::kSubtract:
      return value - operand;
    case ElementStep::Kind::kSubtractFrom:
      return operand - value;
    case ElementStep::Kind::kMultiply:
      return value * operand;
    case ElementStep::Kind::kDivide:
      return value / operand;
    default:
      return operand / value;
  }
}

// A value of any type is held as a double. A cast has no operand.
PLIMSOLL_ANY_DEVICE inline double apply_step(const ElementStep& step, double value,
                                             double operand) {
  if (step.kind == ElementStep::Kind::kCast) return cast_element(step.type, value);
  if (step.type == ElementType::kFloat64) return combine_numbers(step.kind, value, operand);
  if (is_floating(step.type)) {
    const float result =
        combine_numbers(step.kind, static_cast<float>(value), static_cast<float>(operand));
    return step.type == ElementType::kFloat32 ? result : from_half_bits(to_half_bits(result));
  }
  if (step.kind == ElementStep::Kind::kDivide || step.kind == ElementStep::Kind::kDivideInto) {
    const double divisor = step.kind == ElementStep::Kind::kDivide ? operand : value;
    if (divisor == 0) return 0;
    return cast_element(step.type, trunc(combine_numbers(step.kind, value, operand)));
  }
  return wrap_integer(step.type, combine_numbers(step.kind, integer_bits(step.type, value),
                                                 integer_bits(step.type, operand)));
}

// `value` is one that the type holds, and `to` is aligned for it.
PLIMSOLL_ANY_DEVICE inline void store_element(ElementType type, double value, std::byte* to) {
  if (type == ElementType::kFloat32) {
    *reinterpret_cast<float*>(to) = static_cast<float>(value);
  } else if (type == ElementType::kFloat64) {
    *reinterpret_cast<double*>(to) = value;
  } else if (type == ElementType::kFloat16) {
    *reinterpret_cast<uint16_t*>(to) = to_half_bits(static_cast<float>(value));
  } else if (element_bytes(type) == 1) {
    *reinterpret_cast<uint8_t*>(to) = static_cast<uint8_t>(static_cast<int>(value));
  } else if (element_bytes(type) == 2) {
    *reinterpret_cast<uint16_t*>(to) = static_cast<uint16_t>(static_cast<int>(value));
  } else if (element_bytes(type) == 4) {
    *reinterpret_cast<uint32_t*>(to) = static_cast<uint32_t>(static_cast<int64_t>(value));
  } else {
    *reinterpret_cast<uint64_t*>(to) = integer_bits(type, value);
  }
}

}  // namespace plimsoll
