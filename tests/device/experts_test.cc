#include <algorithm>
#include <cmath>

#include "device/mixture.h"

namespace plimsoll {
namespace {

using enum WeightFormat;

constexpr Routing kEightOfMany{.expert_count = 128, .chosen_count = 8, .normalises = true};
constexpr Routing kTwoOfEight{.expert_count = 8,
                              .chosen_count = 2,
                              .scoring = Scoring::kSigmoid,
                              .normalises = true,
                              .scale = 2.5};
constexpr Routing kBothRoutings[] = {kEightOfMany, kTwoOfEight};
// A GPU takes another way for each.
constexpr std::initializer_list<int> kSomeRowCounts = {1, 2, 9, 300};

std::vector<WeightFormat> all_formats() {
  std::vector<WeightFormat> formats = {kPackedBf16};
  std::ranges::remove_copy_if(kCodedFormats, std::back_inserter(formats), has_half_scales);
  return formats;
}

TEST_P(DeviceTest, ExpertsTakeAnyNumberOfRows) {
  Rig rig(device());
  for (const Routing& routing : kBothRoutings) {
    Mixture(rig, {routing}).check({1, 2, 5, 8, 9, 40, 300, 2000});
  }
}

TEST_P(DeviceTest, ExpertsAreChosenWithBiasesAndWeighedWithout) {
  Rig rig(device());
  for (const Scoring scoring : {Scoring::kSoftmax, Scoring::kSigmoid}) {
    for (const bool normalises : {false, true}) {
      const Routing routing{40, 3, scoring, normalises, normalises ? 1 : 1.5F};
      Mixture mixture(rig, {.routing = routing, .has_norm = normalises, .period = 9});
      mixture.check({1, 9});
      mixture.set_choice_biases(random_floats(routing.expert_count, 5, -0.6F, 0.1F));
      mixture.check({1, 5, 9});
    }
  }
}

TEST_P(DeviceTest, ExpertsReachTheLimitsOfRouting) {
  Rig rig(device());
  for (const Routing& routing : {Routing{Routing::kMostExperts, Routing::kMostChosen},
                                 Routing{1, 1}, Routing{5, 5}, Routing{33, 1}}) {
    Mixture(rig, {.routing = routing, .hidden_size = 64, .width = 16, .period = 11})
        .check(kSomeRowCounts);
  }
}

TEST_P(DeviceTest, ExpertsThatTieGoLowestFirst) {
  Rig rig(device());
  for (const Routing& routing : kBothRoutings) {
    Mixture mixture(rig, {.routing = routing, .period = 9});
    for (int row = 0; row < 9; ++row) {
      for (float& logit : mixture.logits(row)) logit = row == 1 ? 0 : std::floor(logit / 2);
    }
    mixture.check({1, 2, 9});
  }
}

TEST_P(DeviceTest, ExpertsMayAllBeChosenAlike) {
  Rig rig(device());
  for (const Routing& routing : kBothRoutings) {
    Mixture mixture(rig, {.routing = routing, .period = 7});
    for (int row = 0; row < 7; ++row) {
      for (int choice = 0; choice < routing.chosen_count; ++choice) {
        mixture.logits(row)[routing.expert_count - 1 - 3 * choice] += 9;
      }
    }
    mixture.check({2, 8, 9, 17, 65, 500});
  }
}

TEST_P(DeviceTest, ExpertsOfOtherRanksAddNothing) {
  constexpr int kPeriod = 11;
  Rig rig(device());
  for (const Routing& routing : kBothRoutings) {
    const int held_count = routing.expert_count / 4;
    // The logits of the held experts rise so much: every pair is here, some are, or none.
    for (const auto& [rank, rise] : {std::pair{0, 0.0F}, {1, 8.0F}, {2, -9.0F}, {3, 0.0F}}) {
      const int first_held = rank * held_count;
      Mixture mixture(rig, {.routing = routing,
                            .first_held = first_held,
                            .held_count = held_count,
                            .period = kPeriod});
      for (int row = 0; row < kPeriod; ++row) {
        const float change = rise == 0 && row == 1 ? -9 : rise;
        for (float& logit : mixture.logits(row).subspan(first_held, held_count)) logit += change;
      }
      mixture.check(kSomeRowCounts);
    }
  }
}

TEST_P(DeviceTest, ExpertsKeepNanToItsRow) {
  Rig rig(device());
  for (const MixtureShape& shape :
       {MixtureShape{.routing = kEightOfMany, .period = 7},
        MixtureShape{.routing = kTwoOfEight, .gate_up_format = kInt4Compact, .period = 7}}) {
    Mixture mixture(rig, shape);
    std::ranges::fill(mixture.input(0), to_bf16(NAN));
    std::ranges::fill(mixture.logits(0), NAN);
    mixture.input(2)[5] = to_bf16(NAN);
    mixture.logits(4)[3] = -NAN;
    mixture.check({1, 2, 7, 40, 300});
  }
}

TEST_P(DeviceTest, ExpertsTakeEveryFormat) {
  Rig rig(device());
  for (const WeightFormat format : all_formats()) {
    Mixture(rig, {.routing = kEightOfMany, .gate_up_format = format, .period = 5})
        .check(kSomeRowCounts);
    Mixture(rig, {.routing = kTwoOfEight,
                  .hidden_size = 384,
                  .width = 256,
                  .gate_up_format = format,
                  .period = 3})
        .check({1, 2, 9, 70});
  }
  for (const auto& [gate_up, down] : {std::pair{kInt4Compact, kInt8Group128},
                                      {kFp8Group128, kPackedBf16},
                                      {kPackedBf16, kInt4Group32}}) {
    Mixture(rig,
            {.routing = kTwoOfEight, .gate_up_format = gate_up, .down_format = down, .period = 5})
        .check(kSomeRowCounts);
  }
}

TEST_P(DeviceTest, ExpertsTakeTheWidthsThatRanksGet) {
  Rig rig(device());
  for (const auto& [hidden_size, width] : {std::pair{8, 8}, {72, 16}, {128, 24}, {264, 352}}) {
    for (const WeightFormat format : {kPackedBf16, kInt4Compact, kFp8Group128}) {
      Mixture(rig, {.routing = kTwoOfEight,
                    .hidden_size = hidden_size,
                    .width = width,
                    .gate_up_format = format,
                    .period = 3})
          .check({1, 2, 9, 70});
    }
  }
}

TEST_P(DeviceTest, ExpertsTakePublishedWidths) {
  Rig rig(device());
  Mixture(rig, {.routing = {2, 2}, .hidden_size = 2048, .width = 768, .period = 2}).check({1, 20});
  Mixture(rig, {.routing = {2, 2},
                .hidden_size = 4096,
                .width = 1408,
                .gate_up_format = kInt4Group128,
                .period = 2})
      .check({1, 3});
}

TEST_P(DeviceTest, ExpertsMayLieOnTheHost) {
  Rig rig(device());
  for (const WeightFormat format : {kPackedBf16, kInt4Compact}) {
    Mixture(rig,
            {.routing = kEightOfMany, .gate_up_format = format, .is_on_host = true, .period = 5})
        .check(kSomeRowCounts);
  }
}

TEST_P(CpuTest, ExpertsGiveARowTheSameBitsInAnyBatch) {
  constexpr int kRows = 250;
  const std::unique_ptr<Device> one_thread = open(1);
  const std::unique_ptr<Device> five_threads = open(5);
  Rig alone_rig(*one_thread);
  Rig together_rig(*five_threads);
  for (const WeightFormat format : all_formats()) {
    const MixtureShape shape{
        .routing = {8, 4}, .hidden_size = 264, .gate_up_format = format, .period = 11};
    Mixture alone(alone_rig, shape);
    std::vector<std::vector<Bf16>> distinct(shape.period);
    for (int row = 0; row < shape.period; ++row) distinct[row] = alone.run(Epilogue::kAdd, row, 1);
    std::vector<Bf16> expected;
    for (int row = 0; row < kRows; ++row) {
      const std::vector<Bf16>& values = distinct[row % shape.period];
      expected.insert(expected.end(), values.begin(), values.end());
    }
    EXPECT_TRUE(same_bits(Mixture(together_rig, shape).run(Epilogue::kAdd, 0, kRows), expected));
  }
}

}  // namespace
}  // namespace plimsoll
