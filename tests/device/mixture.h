#pragma once

// An ExpertsOp on a device, and the same in doubles.

#include "device/expert_operations.h"
#include "device/weights.h"

namespace plimsoll {

struct MixtureShape {
  Routing routing;
  int hidden_size = 136;
  int width = 40;
  int first_held = 0;
  int held_count = routing.expert_count;
  WeightFormat gate_up_format = WeightFormat::kPackedBf16;
  WeightFormat down_format = gate_up_format;
  bool is_on_host = false;
  bool has_norm = true;
  // Rows repeat after so many, which keeps the reference small.
  int period = 37;
};

class Mixture {
 public:
  Mixture(Rig& rig, const MixtureShape& shape);

  // Of the distinct rows. They start random.
  std::span<Bf16> input(int row);
  std::span<float> logits(int row);
  void set_choice_biases(std::vector<float> biases) { choice_biases_ = std::move(biases); }

  // With kAdd, the output is the input.
  std::vector<Bf16> run(Epilogue epilogue, int first_row, int rows);
  // With both epilogues. Rows that hold a NaN may give anything.
  void check(std::initializer_list<int> row_counts);

 private:
  struct Estimate {
    double value = 0;
    double variance = 0;  // of a device's rounding errors
  };

  static std::vector<Estimate> multiply(const Weights& weights, std::span<const Estimate> input);
  std::vector<std::pair<int, double>> choose(int row);
  std::vector<Estimate> normed_input(int row);
  std::vector<Estimate> weighted_sum(int row);
  bool holds_nan(int row);
  std::vector<Expected> expected_row(int row, std::span<const Estimate> sums, Epilogue epilogue);

  Rig& rig_;
  const MixtureShape shape_;
  const Weights gate_up_;
  const Weights down_;
  const std::vector<Bf16> norm_;
  const Bf16* const device_norm_;
  std::vector<Bf16> inputs_;
  std::vector<float> logits_;
  std::vector<float> choice_biases_;
};

}  // namespace plimsoll
