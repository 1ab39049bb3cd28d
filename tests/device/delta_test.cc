#include <vector>

#include "device/delta_rig.h"

namespace plimsoll {
namespace {

constexpr DeltaShape kTwoOnOne{1, 2, 128, 128};

// Every sequence starts on a poisoned page, and goes on with segments of other lengths.
void check_mixed_steps(Device& device, const DeltaSpec& spec) {
  DeltaRig rig(device, spec, 4);
  rig.check({{0, 1}, {1, 35}, {2, 2}});
  rig.check({{2, 1}, {0, 9}, {3, 1}, {1, 3}});
  rig.check({{3, 1}, {2, 1}, {1, 1}, {0, 1}});
  rig.expect_other_pages_untouched();
}

TEST_P(DeviceTest, DeltaWithSegmentsOfEveryLength) {
  const std::vector<int> lengths = {1, 2, 3, 8, 9, 31, 32, 33};
  const int count = static_cast<int>(lengths.size());
  DeltaRig rig(device(), {kTwoOnOne}, count + 1);
  for (const int turn : {0, 3}) {
    std::vector<Chunk> chunks;
    for (int i = 0; i < count; ++i) chunks.push_back({i, lengths[(i + turn) % count]});
    chunks.insert(chunks.begin() + 4, {count, turn == 0 ? 290 : 1});
    rig.check(chunks);
  }
  std::vector<Chunk> single_rows;
  for (int i = 0; i <= count; ++i) single_rows.push_back({i, 1});
  rig.check(single_rows);
  rig.expect_other_pages_untouched();
}

TEST_P(DeviceTest, DeltaWithOtherNumbersOfHeads) {
  check_mixed_steps(device(), {{1, 1, 128, 128}});
  check_mixed_steps(device(), {{3, 3, 128, 128}});
  check_mixed_steps(device(), {{5, 10, 128, 128}});
}

TEST_P(DeviceTest, DeltaThatForgetsAtOnceOrHardlyAtAll) {
  check_mixed_steps(device(),
                    {.shape = {2, 4, 128, 128}, .lowest_decay_log = 0, .highest_decay_log = 6});
  DeltaRig rig(device(),
               {.shape = {1, 1, 128, 128}, .lowest_decay_log = -12, .highest_decay_log = -12}, 1);
  for (const int rows : {200, 1, 70, 1}) rig.check({{0, rows}});
}

// Each token then undoes most of what the others of its chunk have written.
TEST_P(DeviceTest, DeltaWithParallelKeys) {
  for (const float variety : {0.0F, 0.1F}) {
    DeltaRig rig(device(), {.shape = kTwoOnOne, .lowest_decay_log = -9, .key_variety = variety}, 1);
    for (const int rows : {70, 1, 33}) rig.check({{0, rows}});
  }
}

TEST_P(DeviceTest, DeltaLeavesTheFirstOfTwoPagesUntouched) {
  DeltaRig rig(device(), {kTwoOnOne}, 2);
  rig.move_on(1);
  rig.check({{0, 12}, {1, 2}});
  rig.fork(0);
  rig.fork(0);
  rig.fork(0);
  rig.check({{0, 1}, {1, 1}, {2, 2}, {3, 40}});
  rig.move_on(1);
  rig.move_on(3);
  rig.check({{0, 3}, {1, 9}, {2, 1}, {3, 1}, {4, 8}});
  rig.check({{0, 1}, {1, 1}, {2, 1}, {3, 1}, {4, 1}});
  rig.expect_other_pages_untouched();
}

TEST_P(DeviceTest, DeltaBesideAttention) {
  check_mixed_steps(device(), {.shape = kTwoOnOne, .attention = {{{4, 1, 256, 0, true}}}});
}

TEST_P(DeviceTest, DeltaInRepeatableSteps) {
  DeltaRig rig(device(), {.shape = kTwoOnOne, .attention = {{{2, 1, 64}}}}, 7);
  rig.check({{0, 5}, {2, 20}, {3, 1}, {5, 2}});
  // Steps of one extent differ in their number of segments and pages, and some start a sequence.
  const std::vector<std::vector<int>> steps = {
      {0}, {2},    {5, 3, 2, 0},         {0, 1, 2}, {3, 4, 5}, {0, 2, 3, 4, 5}, {6, 5, 4},
      {6}, {1, 3}, {0, 1, 2, 3, 4, 5, 6}};
  for (int round = 0; round < 3; ++round) {
    for (const std::vector<int>& sequences : steps) {
      std::vector<Chunk> chunks;
      for (const int sequence : sequences) chunks.push_back({sequence, 1});
      if (round == 1) rig.move_on(sequences[sequences.size() / 2]);
      rig.check(chunks, /*repeatable=*/true);
    }
  }
  rig.expect_other_pages_untouched();
}

TEST_P(DeviceTest, ADeltaHeadSizeWithoutAKernelIsRefused) {
  for (const DeltaShape shape : {DeltaShape{1, 1, 24, 128}, DeltaShape{1, 1, 128, 512}}) {
    EXPECT_THROW(device().sizing().stream_footprint({Rig::kLimits, {shape}, 1}), Error);
  }
}

TEST_P(CpuTest, DeltaTakesOtherHeadSizes) {
  const std::unique_ptr<Device> device = open(2);
  check_mixed_steps(*device, {{2, 6, 32, 96}});
  check_mixed_steps(*device, {{1, 1, 256, 32}});
}

// Sequence 0's outputs, when its rows come in those chunks after a neighbour's.
std::vector<Bf16> outputs_in_chunks(Device& device, const std::vector<int>& chunk_rows) {
  constexpr DeltaShape kShape{2, 4, 64, 64};
  DeltaRig rig(device, {kShape}, 2);
  std::vector<Bf16> joined;
  for (size_t step = 0; step < chunk_rows.size(); ++step) {
    const int rows = chunk_rows[step];
    if (step % 7 == 3) rig.move_on(0);
    const std::vector<Bf16> output = rig.run({{1, static_cast<int>(step % 3) + 1}, {0, rows}});
    joined.insert(joined.end(), output.end() - int64_t{rows} * kShape.value_width(), output.end());
  }
  return joined;
}

TEST_P(CpuTest, DeltaGivesARowTheSameBitsHoweverItIsChunked) {
  constexpr int kTokens = 100;
  const std::vector<Bf16> expected = outputs_in_chunks(*open(1), {kTokens});
  const std::unique_ptr<Device> five_threads = open(5);
  EXPECT_TRUE(same_bits(outputs_in_chunks(*five_threads, std::vector(kTokens, 1)), expected));
  EXPECT_TRUE(same_bits(outputs_in_chunks(*five_threads, {1, 2, 3, 17, 1, 16, 2, 58}), expected));
}

}  // namespace
}  // namespace plimsoll
