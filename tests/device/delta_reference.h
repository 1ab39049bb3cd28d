#pragma once

#include <deque>
#include <vector>

#include "device/rig.h"

namespace plimsoll {

struct DeltaWeights {
  DeltaShape shape;
  std::vector<Bf16> taps;
  std::vector<float> decay_logs;
  std::vector<float> decay_biases;
  std::vector<Bf16> norm;
  float epsilon = 0;
};

// One sequence through Gated DeltaNet in doubles. Beside each output it follows how far roundings
// of the operands can move it.
class DeltaReference {
 public:
  // `operand_error` is the largest relative error of one such rounding.
  DeltaReference(const DeltaWeights& weights, double operand_error);

  void add_row(std::span<const Bf16> qkvz, std::span<const float> gates,
               std::vector<Expected>& expected);

 private:
  using Vector = std::vector<double>;

  struct Change {
    Vector key;
    Vector squares;    // for each channel, of the terms that the change was made from
    double decay = 1;  // since then
  };

  struct Head {
    std::vector<Vector> state;  // [key][channel]
    Vector squares;             // of all changes, decayed
    std::deque<Change> recent;
  };

  Vector convolved(int first_channel, int count) const;
  static Vector advance(Head& head, const Vector& key, const Vector& value, double decay,
                        double rate, const Vector& query);
  Vector errors_of(const Head& head, const Vector& query, const Vector& output) const;

  const DeltaWeights* weights_;
  double operand_error_;
  std::deque<Vector> inputs_;  // the rows under the taps
  std::vector<Head> heads_;
};

}  // namespace plimsoll
