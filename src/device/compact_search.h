#pragma once

// The search for a kInt4Compact group's scale and zero. It has no branch, so a CPU runs a group in
// each lane of a vector, with the same bits as a GPU's thread. Loops are unrolled on a GPU, where
// it must need no stack.

#include <cmath>

#include "base/any_device.h"
#include "device/weight_format.h"

#ifdef __CUDA_ARCH__
#define PLIMSOLL_UNROLL_ON_GPU _Pragma("unroll")
#define PLIMSOLL_UNROLL_TRIALS _Pragma("unroll")
#elif defined(__CUDACC__)
#define PLIMSOLL_UNROLL_ON_GPU
#define PLIMSOLL_UNROLL_TRIALS
#else
#define PLIMSOLL_UNROLL_ON_GPU
#define PLIMSOLL_UNROLL_TRIALS _Pragma("GCC unroll 4")
#endif

namespace plimsoll {

inline constexpr int kCompactGroupColumns = group_columns(WeightFormat::kInt4Compact);

// `Lanes` has Floats and Words, which are scalars or vectors, as_floats() and as_words().
template <typename Lanes>
class CompactSearch {
 public:
  using Floats = typename Lanes::Floats;

  struct Fit {
    Floats scale;
    Floats zero;
  };

  // A NaN gives `low`.
  PLIMSOLL_ANY_DEVICE static Floats clamp(Floats value, float low, float high) {
    const Floats raised = value > all(low) ? value : all(low);
    return raised < all(high) ? raised : all(high);
  }

  PLIMSOLL_ANY_DEVICE static Floats nearest_code(Floats steps, float largest_code) {
    return nearest_whole(clamp(steps, 0, largest_code));
  }

  // The nearest that kInt4Compact can hold.
  PLIMSOLL_ANY_DEVICE static Fit nearest(Floats scale, Floats zero) {
    const auto bits = Lanes::as_words(clamp(scale, kSmallestCompactScale, kLargestCompactScale));
    return {Lanes::as_floats((bits + (1U << 17)) & ~((1U << 18) - 1)),
            nearest_code(4 * zero, 63) / 4};
  }

  // Each end of the codes' range is tried at four places around the group's extreme. Each of those
  // 16 trials gives the values their codes, and the scale and zero are then refitted to those
  // codes.
  PLIMSOLL_ANY_DEVICE static Fit fit(const Floats (&values)[kCompactGroupColumns]) {
    Floats lowest{};
    Floats highest{};
    PLIMSOLL_UNROLL_ON_GPU
    for (const Floats value : values) {
      lowest = value < lowest ? value : lowest;
      highest = value > highest ? value : highest;
    }
    const Floats plain_step =
        clamp((highest - lowest) / 15, kSmallestCompactScale, kLargestCompactScale);
    const Floats to_steps = 1 / plain_step;
    const Floats plain_zero = times(-lowest, to_steps);

    Floats steps[kCompactGroupColumns];
    Floats importances[kCompactGroupColumns];
    Floats count{};
    Floats value_sum{};
    PLIMSOLL_UNROLL_ON_GPU
    for (int at = 0; at < kCompactGroupColumns; ++at) {
      steps[at] = times(values[at], to_steps);
      importances[at] = importance(steps[at]);
      count += importances[at];
      value_sum += times(importances[at], steps[at]);
    }

    Trial best{nearest(plain_step, plain_zero), all(INFINITY)};
    for (int first = 0; first < kPlaces * kPlaces; first += kTogether) {
      const Floats low_cut = cut_steps(first / kPlaces);
      Floats slopes[kTogether];
      Floats zeros[kTogether];
      Moments sums[kTogether];
      PLIMSOLL_UNROLL_TRIALS
      for (int i = 0; i < kTogether; ++i) {
        slopes[i] = (15 + low_cut + cut_steps((first + i) % kPlaces)) / 15;
        zeros[i] = times(plain_zero, slopes[i]) - low_cut;
        sums[i] = Moments{count, value_sum, Floats{}, Floats{}, Floats{}};
      }
      PLIMSOLL_UNROLL_ON_GPU
      for (int at = 0; at < kCompactGroupColumns; ++at) {
        PLIMSOLL_UNROLL_TRIALS
        for (int i = 0; i < kTogether; ++i) {
          const Floats code = nearest_whole(times(steps[at], slopes[i]) + zeros[i]);
          const Floats counted_code = times(importances[at], code);
          sums[i].codes += counted_code;
          sums[i].squared_codes += times(counted_code, code);
          sums[i].codes_by_values += times(counted_code, steps[at]);
        }
      }
      PLIMSOLL_UNROLL_TRIALS
      for (const Moments& moments : sums) {
        const Trial trial = refit(moments, plain_step);
        const auto is_better = trial.error < best.error;
        best.fit.scale = is_better ? trial.fit.scale : best.fit.scale;
        best.fit.zero = is_better ? trial.fit.zero : best.fit.zero;
        best.error = is_better ? trial.error : best.error;
      }
    }
    return best.fit;
  }

 private:
  static constexpr int kPlaces = 4;
  static constexpr int kTogether = 2;  // trials whose sums fit in 16 registers

  // Sums over a group's values, each counted by its importance, for one way of giving them codes.
  // Values are in units of the plain step: a fifteenth of the group's range.
  struct Moments {
    Floats count;
    Floats values;
    Floats codes;
    Floats squared_codes;
    Floats codes_by_values;
  };

  struct Trial {
    Fit fit;
    Floats error;  // squared, less a term that is the same for every fit of the group
  };

  PLIMSOLL_ANY_DEVICE static Floats all(float value) { return value - Floats{}; }

  // A product that is never fused into a sum, so that every device breaks a near tie the same way.
  PLIMSOLL_ANY_DEVICE static Floats times(Floats left, Floats right) {
#ifdef __CUDA_ARCH__
    return __fmul_rn(left, right);
#else
    return left * right;
#endif
  }

  PLIMSOLL_ANY_DEVICE static Floats nearest_whole(Floats value) {
    constexpr float kHoldsNoFraction = 0x1.8p23F;
    return (value + kHoldsNoFraction) - kHoldsNoFraction;
  }

  // How many steps of the group's range a trial cuts off at one end. It stays under a half, so no
  // code needs clamping.
  PLIMSOLL_ANY_DEVICE static Floats cut_steps(int place) {
    return times(all(static_cast<float>(place)), all(0.35F)) - 0.575F;
  }

  // How much an error in a weight counts, from its size alone, in steps. The few inputs that are
  // hundreds of times the rest meet weights that are either very large or all but zero. Keeping
  // those raises the squared error by a tenth, and lowers the KL divergence of real models.
  PLIMSOLL_ANY_DEVICE static Floats importance(Floats steps) {
    const Floats square = times(steps, steps);
    return 32 + square + 16 / (square + 0.02F);
  }

  // Least squares for fixed codes. The zero's grid is the coarser, so the zero is rounded first,
  // and the scale makes up for it.
  PLIMSOLL_ANY_DEVICE static Trial refit(const Moments& sums, Floats plain_step) {
    constexpr float kTiny = 0x1p-10F;
    const Floats spread = times(sums.count, sums.squared_codes) - times(sums.codes, sums.codes);
    const Floats match = times(sums.count, sums.codes_by_values) - times(sums.codes, sums.values);
    // Where all codes are the same, any step will do.
    const Floats codes_per_step = clamp(spread / match, 0.875F, 1.25F);
    const Floats best_zero = (sums.codes - times(sums.values, codes_per_step)) / sums.count;
    const Floats zero = nearest_code(4 * best_zero, 63) / 4;

    const Floats squares =
        sums.squared_codes + times(zero, times(zero, sums.count) - 2 * sums.codes);
    const Floats products = sums.codes_by_values - times(zero, sums.values);
    const Fit held = nearest(products / (squares + kTiny) * plain_step, zero);
    const Floats steps = held.scale / plain_step;
    return {held, times(steps, times(steps, squares) - 2 * products)};
  }
};

}  // namespace plimsoll
