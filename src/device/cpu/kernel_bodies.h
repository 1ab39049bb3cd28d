#pragma once

#include "device/cpu/attention_kernel.h"
#include "device/cpu/delta_kernel.h"
#include "device/cpu/linear_kernel.h"
#include "device/cpu/row_kernels.h"

namespace plimsoll::cpu {

template <typename V>
struct LogitKernels {
  using Floats = typename V::Floats;

  static constexpr float kAbsent = -std::numeric_limits<float>::infinity();

  static float largest(const float* values, int count) {
    Floats best = V::splat(kAbsent);
    auto found_nan = V::is_nan(best);
    for (int i = 0; i < count; i += V::kLanes) {
      const Floats some = V::load(values + i, count - i, kAbsent);
      best = V::larger(best, some);
      found_nan |= V::is_nan(some);
    }
    for (int lane = 0; lane < V::kLanes; ++lane) {
      if (found_nan[lane] != 0) return std::numeric_limits<float>::quiet_NaN();
    }
    return V::largest_lane(best);
  }

  static double sum_of_exps(const float* values, int count, float largest) {
    // A float sum that has reached 1 would lose a long tail of small terms.
    constexpr int kRunValues = 32 * V::kLanes;
    double total = 0;
    for (int run = 0; run < count; run += kRunValues) {
      const int end = std::min(run + kRunValues, count);
      Floats sum{};
      for (int i = run; i < end; i += V::kLanes) {
        sum += V::exp(V::load(values + i, end - i, kAbsent) - largest);
      }
      total += V::sum_of_lanes(sum);
    }
    return total;
  }
};

template <typename V>
struct TimingKernels {
  using Floats = typename V::Floats;
  using Words = typename V::Words;

  static void read_lines(const std::byte* bytes, int64_t line_count) {
    constexpr int kStreams = 4;
    constexpr int kAheadBytes = 1024;
    const int64_t stream_bytes = line_count / kStreams * kLineBytes;
    Words mixed{};
    for (int64_t offset = 0; offset < stream_bytes; offset += kLineBytes) {
      PLIMSOLL_UNROLL
      for (int stream = 0; stream < kStreams; ++stream) {
        const std::byte* const line = bytes + stream * stream_bytes + offset;
        __builtin_prefetch(line + kAheadBytes, 0, 2);
        PLIMSOLL_UNROLL
        for (size_t i = 0; i < kLineBytes; i += sizeof(Words)) mixed ^= V::load_words(line + i);
      }
    }
    keep(V::as_floats(mixed));
  }

  static double multiply_in_registers(int rounds) {
    constexpr int kChains = V::kRegisters * 3 / 4;
    // Values that the compiler cannot know, and that never turn into denormals.
    const volatile float one = 1;
    const Floats factor = V::splat(one);
    Floats sums[kChains];
    PLIMSOLL_UNROLL
    for (int chain = 0; chain < kChains; ++chain) sums[chain] = V::splat(one);
    for (int round = 0; round < rounds; ++round) {
      PLIMSOLL_UNROLL
      for (int chain = 0; chain < kChains; ++chain) {
        if constexpr (V::kMultipliesPairs) {
          sums[chain] = V::add_pair_products(V::as_words(factor), V::as_words(factor), sums[chain]);
        } else {
          sums[chain] = V::multiply_add(sums[chain], factor, factor);
        }
      }
    }
    PLIMSOLL_UNROLL
    for (int chain = 0; chain < kChains; ++chain) keep(sums[chain]);
    return (V::kMultipliesPairs ? 4.0 : 2.0) * V::kLanes * kChains * rounds;
  }

  PLIMSOLL_INLINE static void keep(Floats values) {
    [[maybe_unused]] const volatile Floats kept = values;
  }
};

// A constant, so that no code for a wider instruction set runs before the CPU has been asked.
template <typename Isa>
inline constexpr KernelSet kKernelSetFor = {
    .operand_bytes = sizeof(typename Isa::Operand),
    .strip_outputs = LinearKernel<Simd<Isa>>::kStripOutputs,
    .prepare_row = LinearKernel<Simd<Isa>>::prepare_row,
    .multiply = LinearKernel<Simd<Isa>>::multiply,
    .normalise_and_turn = AttentionKernel<Simd<Isa>>::normalise_and_turn,
    .attend = AttentionKernel<Simd<Isa>>::attend,
    .recur = DeltaKernel<Simd<Isa>>::recur,
    .normalise_row = RowKernels<Simd<Isa>>::normalise,
    .apply_tanh_gelu = RowKernels<Simd<Isa>>::apply_tanh_gelu,
    .largest = LogitKernels<Simd<Isa>>::largest,
    .sum_of_exps = LogitKernels<Simd<Isa>>::sum_of_exps,
    .read_lines = TimingKernels<Simd<Isa>>::read_lines,
    .multiply_in_registers = TimingKernels<Simd<Isa>>::multiply_in_registers,
};

}  // namespace plimsoll::cpu
