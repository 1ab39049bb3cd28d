#include "engine/scheduler.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "base/byte_size.h"
#include "engine/script.h"
#include "engine/simulation.h"

namespace plimsoll {
namespace {

// A crash would hide the seed.
char replay_hint[64];
void print_replay_hint(int signal) {
  std::signal(signal, SIG_DFL);
  std::ignore = ::write(STDERR_FILENO, replay_hint, std::char_traits<char>::length(replay_hint));
}

uint64_t number_in(const char* variable, uint64_t fallback) {
  const char* const text = std::getenv(variable);
  return text == nullptr ? fallback : std::stoull(text);
}

// PLIMSOLL_SIMULATION_SEED replays one seed, or is the first of PLIMSOLL_SIMULATION_COUNT.
TEST(Scheduler, KeepsItsPromisesThroughRandomHistories) {
  constexpr uint64_t kDefaultCount = 1500;
  const uint64_t first = number_in("PLIMSOLL_SIMULATION_SEED", 0);
  const uint64_t count = number_in("PLIMSOLL_SIMULATION_COUNT",
                                   std::getenv("PLIMSOLL_SIMULATION_SEED") ? 1 : kDefaultCount);
  simulation::Tally tally;
  for (const int signal : {SIGABRT, SIGSEGV}) std::signal(signal, print_replay_hint);
  for (uint64_t seed = first; seed < first + count && !HasFailure(); ++seed) {
    *fmt::format_to(replay_hint, "replay with PLIMSOLL_SIMULATION_SEED={}\n", seed) = '\0';
    EXPECT_NO_THROW(simulation::simulate(seed, tally)) << replay_hint;
  }
  for (const int signal : {SIGABRT, SIGSEGV}) std::signal(signal, SIG_DFL);
  if (HasFailure() || count < kDefaultCount) return;

  for (const char* const event : {"steps",
                                  "preemptions",
                                  "tokens found by prefix",
                                  "compactions",
                                  "sleeps",
                                  "lost steps",
                                  "refusals",
                                  "window releases",
                                  "overdrafts",
                                  "reserves",
                                  "uncounted slots",
                                  "full replies",
                                  "early stops",
                                  "scored prompts",
                                  "siblings",
                                  "cancellations in flight",
                                  "cancellations between steps",
                                  "cancellations after preemption",
                                  "cancellations in the queue",
                                  "masked replies",
                                  "masks after preemption",
                                  "full masks",
                                  "overlaps beside masks",
                                  "spliced steps",
                                  "groups of several pieces",
                                  "rows between a tower's blocks",
                                  "snapshots",
                                  "starts from a snapshot",
                                  "snapshots taken over",
                                  "snapshots used after preemption"}) {
    fmt::print("{:>12} {}\n", tally[event], event);
    EXPECT_GE(tally[event], 50) << event;
  }
}

// How many of 64 short requests run after so many steps, with no limit on memory.
int running_after(int steps, const LayerCache& cache) {
  constexpr int kSequences = 64;
  RunnerShape shape{.limits = {.rows = 128, .segments = kSequences, .pages = 1024},
                    .cache_groups = group_caches({.caches = {cache}}, 2 * kMiB),
                    .scratch_tiers = {{128, 2 * kMiB}}};
  shape.cache_groups[0].max_slabs = 1024;
  Scheduler scheduler(shape, true);
  for (int id = 0; id < kSequences; ++id) {
    scheduler.add({.id = id, .prompt = {id}, .max_output_tokens = 100});
  }
  while (steps > 0) {
    const Step& step = scheduler.next_step({.headroom_bytes = 64 * kGiB});
    if (step.memory.empty()) {
      scheduler.complete_step(std::vector<PickResult>(step.batch.picks.size()));
      --steps;
    } else {
      scheduler.record_mapping({1, static_cast<int32_t>(step.memory.map.size())});
    }
  }
  return scheduler.running_count();
}

TEST(Scheduler, NobodyWaitsWhileMemoryIsPlenty) {
  EXPECT_EQ(running_after(1, {.shape = {.kv_heads = 1, .head_size = 8192}}), 64);
  EXPECT_EQ(running_after(1, {.kind = CacheKind::kState, .state = {16, 16, 128, 128}}), 64);
}

// The ids in a step that is queued behind one with all ten sequences, of which some are masked.
std::vector<SequenceId> overlapping_ids(int masked_count) {
  RunnerShape shape{.limits = {.rows = 16, .segments = 16, .pages = 64, .mask_words = 16},
                    .cache_groups = group_caches(
                        {.caches = {{.shape = {.kv_heads = 1, .head_size = 64}}}}, 2 * kMiB),
                    .scratch_tiers = {{16, 2 * kMiB}}};
  shape.cache_groups[0].max_slabs = 4;
  Scheduler scheduler(shape, true);
  const std::vector<uint32_t> mask = {1};
  for (int id = 0; id < 10; ++id) {
    const bool is_masked = id < masked_count;
    scheduler.add({.id = id, .prompt = {id}, .max_output_tokens = 9, .is_masked = is_masked});
    if (is_masked) scheduler.set_mask(id, mask, false);
  }
  while (scheduler.steps_in_flight() < 2) {
    const Step& step = scheduler.next_step({.headroom_bytes = kGiB});
    if (!step.memory.empty()) {
      scheduler.record_mapping({1, static_cast<int32_t>(step.memory.map.size())});
    } else if (!step.has_work()) {
      return {};
    }
  }
  return scheduler.newest_step_ids();
}

TEST(Scheduler, StepsOverlapUnlessManySequencesWouldMissThem) {
  EXPECT_EQ(overlapping_ids(0).size(), 10);
  EXPECT_EQ(overlapping_ids(1), (std::vector<SequenceId>{1, 2, 3, 4, 5, 6, 7, 8, 9}));
  EXPECT_EQ(overlapping_ids(5).size(), 0);
}

TEST(Scheduler, AnOlderPromptDoesNotStallAYoungerStream) {
  RunnerShape shape{.limits = {.rows = 16, .segments = 16, .pages = 64, .mask_words = 16},
                    .cache_groups = group_caches(
                        {.caches = {{.shape = {.kv_heads = 1, .head_size = 64}}}}, 2 * kMiB),
                    .scratch_tiers = {{16, 2 * kMiB}}};
  shape.cache_groups[0].max_slabs = 4;
  Scheduler scheduler(shape, true);
  const auto next_row_counts = [&] {
    while (true) {
      const Step& step = scheduler.next_step({.headroom_bytes = kGiB});
      if (!step.memory.empty()) {
        scheduler.record_mapping({1, static_cast<int32_t>(step.memory.map.size())});
        continue;
      }
      std::vector<int> counts;
      for (const Segment& segment : step.batch.segments) counts.push_back(segment.row_count);
      scheduler.complete_step(std::vector<PickResult>(step.batch.picks.size()));
      return counts;
    }
  };
  scheduler.add(
      {.id = 0, .prompt = std::vector<TokenId>(200, 3), .max_output_tokens = 9, .is_masked = true});
  scheduler.add({.id = 1, .prompt = {1}, .max_output_tokens = 50});
  EXPECT_EQ(next_row_counts(), std::vector{1});

  const std::vector<uint32_t> mask = {1};
  scheduler.set_mask(0, mask, false);
  for (int step = 0; step < 5; ++step) {
    std::vector<int> counts = next_row_counts();
    std::ranges::sort(counts);
    ASSERT_EQ(counts.size(), 2) << step;
    EXPECT_EQ(counts[0], 1);
    EXPECT_GT(counts[1], 1);
  }
}

}  // namespace
}  // namespace plimsoll
