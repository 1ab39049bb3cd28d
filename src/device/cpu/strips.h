#pragma once

#include "device/cpu/tile.h"

namespace plimsoll::cpu {

// Takes a task through its strips of outputs, and through the epilogue. The sums come from
// Product::multiply_strip(task, output, the output to fetch for, sums).
template <typename V, typename Product>
class Strips {
 public:
  static constexpr int kStripOutputs = kStripVectors * V::kLanes;

  static void multiply(const LinearTask& task) {
    const bool is_gated = task.op.epilogue == Epilogue::kSwiGlu;
    const int half = task.op.weight.rows / 2;
    for (int output = task.first_output; output < task.end_output; output += kStripOutputs) {
      const int count = std::min(task.end_output - output, int{kStripOutputs});
      const int next = output + count < task.end_output ? output + count : output;
      if (is_gated) {
        const int partner = (half + output) / kStripOutputs * kStripOutputs;
        Product::multiply_strip(task, output, partner, task.sums);
        Product::multiply_strip(task, partner, next, task.sums + kStripOutputs);
        if (half + output + count > partner + kStripOutputs) {
          Product::multiply_strip(task, partner + kStripOutputs, next,
                                  task.sums + 2 * kStripOutputs);
        }
        finish_gated(task, output, count, kStripOutputs + half + output - partner);
      } else {
        Product::multiply_strip(task, output, next, task.sums);
        finish(task, output, count);
      }
    }
  }

 private:
  using Floats = typename V::Floats;

  PLIMSOLL_INLINE static Floats biased(const float* sums, const Bf16* bias, int output, int count) {
    return bias ? V::load(sums) + V::load(bias + output, count) : V::load(sums);
  }

  static void finish(const LinearTask& task, int output, int count) {
    const LinearOp& op = task.op;
    for (int row = 0; row < task.row_count; ++row) {
      const float* const sums = task.sums + row * kSumsPerRow;
      const int64_t start = int64_t{task.first_row + row} * op.weight.rows + output;
      for (int i = 0; i < count; i += V::kLanes) {
        Floats values = biased(sums + i, op.bias, output + i, count - i);
        if (op.epilogue == Epilogue::kStoreFloat) {
          V::store(static_cast<float*>(op.output) + start + i, values, count - i);
          continue;
        }
        Bf16* const to = static_cast<Bf16*>(op.output) + start + i;
        if (op.epilogue == Epilogue::kAdd) values += V::load(to, count - i);
        V::store(to, values, count - i);
      }
    }
  }

  static void finish_gated(const LinearTask& task, int output, int count, int partner_offset) {
    const LinearOp& op = task.op;
    const int half = op.weight.rows / 2;
    for (int row = 0; row < task.row_count; ++row) {
      const float* const sums = task.sums + row * kSumsPerRow;
      Bf16* const to =
          static_cast<Bf16*>(op.output) + int64_t{task.first_row + row} * half + output;
      for (int i = 0; i < count; i += V::kLanes) {
        const Floats gate = biased(sums + i, op.bias, output + i, count - i);
        const Floats up = biased(sums + partner_offset + i, op.bias, half + output + i, count - i);
        V::store(to + i, V::silu(gate) * up, count - i);
      }
    }
  }
};

}  // namespace plimsoll::cpu
