#include "engine/scheduler.h"

#include <gtest/gtest.h>
#include <unistd.h>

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
  constexpr uint64_t kDefaultCount = 1000;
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

  for (const char* const event :
       {"steps", "preemptions", "tokens found by prefix", "compactions", "sleeps", "lost steps",
        "refusals", "window releases", "overdrafts", "reserves", "uncounted slots", "full replies",
        "early stops", "scored prompts", "siblings", "cancellations in flight",
        "cancellations between steps", "cancellations after preemption",
        "cancellations in the queue"}) {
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
  EXPECT_EQ(running_after(1, {.kind = CacheKind::kState, .state_bytes = kMiB}), 64);
}

}  // namespace
}  // namespace plimsoll
