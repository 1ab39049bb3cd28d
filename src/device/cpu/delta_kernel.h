#pragma once

#include "device/cpu/simd.h"

namespace plimsoll::cpu {

// Gated DeltaNet, token by token in floats, so a row's result is the same however its sequence is
// cut into segments. Rows go in runs only so that a strip of the state stays in the nearest cache.
//
// A page holds the states, as [value head][strip][key][channel of the strip], and then the
// convolution's last inputs, as [age][channel] with the oldest first.
template <typename V>
class DeltaKernel {
 public:
  static void recur(const DeltaTask& task) {
    const DeltaShape shape = task.op.shape;
    const int group = shape.value_heads / shape.key_heads;
    const int first_head = task.key_head * group;
    const int query_channel = task.key_head * shape.key_size;
    const int key_channel = shape.key_width() + query_channel;
    start_from_page_before(task, state_offset(shape, first_head), state_offset(shape, group));

    Run run;
    for (run.first = 0; run.first < task.segment.row_count; run.first += kRunRows) {
      run.count = std::min(task.segment.row_count - run.first, int{kRunRows});
      convolve(task, run, query_channel, shape.key_size, run.queries);
      convolve(task, run, key_channel, shape.key_size, run.keys);
      normalise_keys(shape.key_size, run);
      for (int head = first_head; head < first_head + group; ++head) {
        convolve(task, run, 2 * shape.key_width() + head * shape.value_size, shape.value_size,
                 run.values);
        find_rates(task, head, run);
        auto* const state = reinterpret_cast<float*>(task.page + state_offset(shape, head));
        for (int channel = 0; channel < shape.value_size; channel += kStripChannels) {
          advance_strip(state + channel * shape.key_size, shape.key_size, channel, run);
        }
        write_outputs(task, head, run);
      }
    }
  }

 private:
  using Floats = typename V::Floats;

  static constexpr int kRunRows = 16;
  static constexpr int kHistory = DeltaShape::kTaps - 1;
  static constexpr int kStripChannels = std::min(4 * V::kLanes, kDeltaHeadMultiple);
  static constexpr int kVectors = kStripChannels / V::kLanes;

  using Rows = float[kRunRows][kLargestDeltaHead];

  struct Run {
    alignas(kLineBytes) Rows queries;
    alignas(kLineBytes) Rows keys;
    alignas(kLineBytes) Rows values;  // of one head, and then its outputs
    float overlaps[kRunRows];         // of a row's query with its key
    float decays[kRunRows];
    float change_rates[kRunRows];
    int first;  // in the segment
    int count;
  };

  static int64_t state_offset(const DeltaShape& shape, int head) {
    return int64_t{sizeof(float)} * head * shape.key_size * shape.value_size;
  }

  static const Bf16* input_row(const DeltaTask& task, int row) {
    const int width = task.op.shape.convolved_width() + task.op.shape.value_width();
    return task.op.qkvz + int64_t{task.segment.first_row + row} * width;
  }

  static void start_from_page_before(const DeltaTask& task, int64_t offset, int64_t bytes) {
    if (task.page_before == nullptr) {
      std::memset(task.page + offset, 0, bytes);
    } else if (task.page_before != task.page) {
      std::memcpy(task.page + offset, task.page_before + offset, bytes);
    }
  }

  static float dot(const float* left, const float* right, int count) {
    Floats sum{};
    for (int i = 0; i < count; i += V::kLanes) {
      sum = V::multiply_add(V::load(left + i), V::load(right + i), sum);
    }
    return V::sum_of_lanes(sum);
  }

  // Also moves the history of these channels on.
  static void convolve(const DeltaTask& task, const Run& run, int first_channel, int count,
                       Rows& outputs) {
    const DeltaShape shape = task.op.shape;
    Bf16* history[kHistory];
    for (int age = 0; age < kHistory; ++age) {
      const int64_t offset =
          state_offset(shape, shape.value_heads) +
          int64_t{sizeof(Bf16)} * (age * shape.convolved_width() + first_channel);
      if (run.first == 0) start_from_page_before(task, offset, count * int64_t{sizeof(Bf16)});
      history[age] = reinterpret_cast<Bf16*>(task.page + offset);
    }
    for (int i = 0; i < count; i += V::kLanes) {
      const int channel = first_channel + i;
      float taps[DeltaShape::kTaps][V::kLanes];
      for (int at = 0; at < DeltaShape::kTaps * V::kLanes; ++at) {
        taps[at % DeltaShape::kTaps][at / DeltaShape::kTaps] =
            to_float(task.op.taps[channel * DeltaShape::kTaps + at]);
      }
      Floats window[kHistory];
      for (int age = 0; age < kHistory; ++age) window[age] = V::load(history[age] + i);
      for (int row = 0; row < run.count; ++row) {
        const Floats input = V::load(input_row(task, run.first + row) + channel);
        Floats sum = input * V::load(taps[kHistory]);
        PLIMSOLL_UNROLL
        for (int age = 0; age < kHistory; ++age) {
          sum = V::multiply_add(window[age], V::load(taps[age]), sum);
          window[age] = age + 1 < kHistory ? window[age + 1] : input;
        }
        V::store(outputs[row] + i, V::silu(sum));
      }
      for (int age = 0; age < kHistory; ++age) V::store(history[age] + i, window[age]);
    }
  }

  static void scale_to_length(float* values, int count, float length) {
    const float scale = length / std::sqrt(dot(values, values, count) + 1e-6F);
    for (int i = 0; i < count; i += V::kLanes) V::store(values + i, V::load(values + i) * scale);
  }

  static void normalise_keys(int key_size, Run& run) {
    for (int row = 0; row < run.count; ++row) {
      scale_to_length(run.queries[row], key_size, 1 / std::sqrt(static_cast<float>(key_size)));
      scale_to_length(run.keys[row], key_size, 1);
      run.overlaps[row] = dot(run.queries[row], run.keys[row], key_size);
    }
  }

  static void find_rates(const DeltaTask& task, int head, Run& run) {
    constexpr float kLinearFrom = 20;
    // A stronger decay forgets all as well, but would leave slow denormals in the state.
    constexpr float kLowestLogDecay = -40;
    const int heads = task.op.shape.value_heads;
    const float speed = std::exp(task.op.decay_logs[head]);
    for (int row = 0; row < run.count; ++row) {
      const float* const gates =
          task.op.gates + int64_t{task.segment.first_row + run.first + row} * 2 * heads;
      const float step = gates[heads + head] + task.op.decay_biases[head];
      const float log_decay = -speed * (step > kLinearFrom ? step : std::log1p(std::exp(step)));
      run.decays[row] = log_decay < kLowestLogDecay ? 0 : std::exp(log_decay);
      run.change_rates[row] = 1 / (1 + std::exp(-gates[head]));
    }
  }

  // The output is read from the old state and the change, so that one pass serves key and query.
  [[gnu::noinline]] static void advance_strip(float* state, int key_size, int channel, Run& run) {
    for (int row = 0; row < run.count; ++row) {
      const float* const keys = run.keys[row];
      const float* const queries = run.queries[row];
      Floats recalled[kVectors] = {};
      Floats outputs[kVectors] = {};
      for (int key = 0; key < key_size; ++key) {
        PLIMSOLL_UNROLL
        for (int i = 0; i < kVectors; ++i) {
          const Floats old = V::load(state + key * kStripChannels + i * V::kLanes);
          recalled[i] = V::multiply_add(old, V::splat(keys[key]), recalled[i]);
          outputs[i] = V::multiply_add(old, V::splat(queries[key]), outputs[i]);
        }
      }
      const float decay = run.decays[row];
      Floats changes[kVectors];
      PLIMSOLL_UNROLL
      for (int i = 0; i < kVectors; ++i) {
        float* const value = run.values[row] + channel + i * V::kLanes;
        changes[i] = (V::load(value) - recalled[i] * decay) * run.change_rates[row];
        V::store(value, outputs[i] * decay + changes[i] * run.overlaps[row]);
      }
      for (int key = 0; key < key_size; ++key) {
        const Floats share = V::splat(keys[key]);
        PLIMSOLL_UNROLL
        for (int i = 0; i < kVectors; ++i) {
          float* const cell = state + key * kStripChannels + i * V::kLanes;
          V::store(cell, V::multiply_add(changes[i], share, V::load(cell) * decay));
        }
      }
    }
  }

  static void write_outputs(const DeltaTask& task, int head, const Run& run) {
    const DeltaShape shape = task.op.shape;
    const RmsNorm norm = task.op.norm;
    const int size = shape.value_size;
    for (int row = 0; row < run.count; ++row) {
      const float* const values = run.values[row];
      const Bf16* const z =
          input_row(task, run.first + row) + shape.convolved_width() + head * size;
      Bf16* const to = task.op.output + head * size +
                       int64_t{task.segment.first_row + run.first + row} * shape.value_width();
      const float scale =
          1 / std::sqrt(dot(values, values, size) / static_cast<float>(size) + norm.epsilon);
      for (int i = 0; i < size; i += V::kLanes) {
        const Floats weights = V::load(norm.weight + i) + norm.offset;
        V::store(to + i, V::load(values + i) * scale * weights * V::silu(V::load(z + i)));
      }
    }
  }
};

}  // namespace plimsoll::cpu
