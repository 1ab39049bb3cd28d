#include "device/cpu/expert_choices.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace plimsoll::cpu {
namespace {

void score(Scoring scoring, std::span<const float> logits, std::span<float> scores) {
  if (scoring == Scoring::kSigmoid) {
    std::ranges::transform(logits, scores.begin(), [](float x) { return 1 / (1 + std::exp(-x)); });
    return;
  }
  const float largest = std::ranges::max(logits);
  std::ranges::transform(logits, scores.begin(), [&](float x) { return std::exp(x - largest); });
  const float total = std::accumulate(scores.begin(), scores.end(), 0.0F);
  for (float& value : scores) value /= total;
}

}  // namespace

void choose_experts(const ExpertsOp& op, int row, ExpertPair* pairs) {
  const Routing& routing = op.routing;
  const int count = routing.expert_count;
  std::array<float, Routing::kMostExperts> scores;
  score(routing.scoring, std::span(op.logits + int64_t{row} * count, count),
        std::span(scores).first(count));
  const auto rank_of = [&](int expert) {
    return scores[expert] + (op.choice_biases != nullptr ? op.choice_biases[expert] : 0);
  };

  const std::span chosen(pairs, routing.chosen_count);
  std::array<bool, Routing::kMostExperts> is_taken{};
  float total = 1e-20F;  // every sigmoid may be 0
  for (ExpertPair& pair : chosen) {
    int best = -1;
    for (int expert = 0; expert < count; ++expert) {
      if (!is_taken[expert] && (best < 0 || rank_of(expert) > rank_of(best))) best = expert;
    }
    is_taken[best] = true;
    pair = {row, best - op.first_held, scores[best]};
    total += pair.weight;
  }
  for (ExpertPair& pair : chosen) {
    pair.weight = pair.weight / (routing.normalises ? total : 1) * routing.scale;
  }
}

std::span<const ExpertPair> sort_held_pairs(std::span<const ExpertPair> pairs, int held_count,
                                            ExpertPair* room) {
  const auto is_held = [&](const ExpertPair& pair) {
    return pair.expert >= 0 && pair.expert < held_count;
  };
  std::array<size_t, Routing::kMostExperts + 1> places{};
  for (const ExpertPair& pair : pairs) {
    if (is_held(pair)) ++places[pair.expert + 1];
  }
  std::partial_sum(places.begin(), places.end(), places.begin());
  for (const ExpertPair& pair : pairs) {
    if (is_held(pair)) room[places[pair.expert]++] = pair;
  }
  return {room, places.back()};
}

}  // namespace plimsoll::cpu
