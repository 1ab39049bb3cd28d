#pragma once

// A mixture of experts: gated MLPs, of which each row takes a few.

#include "device/operations.h"

namespace plimsoll {

enum class Scoring { kSoftmax, kSigmoid };

// A row's logits become scores. The largest of score + bias are chosen, the lowest expert first
// among equals, and each weighs its score, times `scale`. A row with NaNs may choose any.
struct Routing {
  static constexpr int kMostExperts = 256;
  static constexpr int kMostChosen = 16;

  int expert_count = 0;
  int chosen_count = 0;
  Scoring scoring = Scoring::kSoftmax;
  bool normalises = false;  // the chosen scores are first divided by their sum
  float scale = 1;

  bool operator==(const Routing&) const = default;
};

// output = epilogue(the weighted sum, over those of a row's chosen experts that are held here, of
// down(silu(gate(x)) * up(x))), where x = norm(input). Neither matrix is reordered.
struct ExpertsOp {
  const Bf16* input = nullptr;  // [rows, hidden_size()]
  int rows = 0;
  RmsNorm norm;
  Routing routing;
  const float* logits = nullptr;         // [rows, routing.expert_count]
  const float* choice_biases = nullptr;  // one an expert, or null
  int first_held = 0;
  Matrix gate_up;  // [held, 2, width(), hidden_size()]: each expert's gate rows, then its up rows
  Matrix down;     // [held, hidden_size(), width()]
  Epilogue epilogue = Epilogue::kAdd;  // or kStore
  Bf16* output = nullptr;              // [rows, hidden_size()]; it may be the input

  constexpr int hidden_size() const { return gate_up.columns; }
  constexpr int width() const { return down.columns; }
  constexpr int held_count() const { return down.rows / hidden_size(); }
};

}  // namespace plimsoll
