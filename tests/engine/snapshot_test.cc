#include <gtest/gtest.h>

#include <numeric>

#include "base/byte_size.h"
#include "engine/scheduler.h"

namespace plimsoll {
namespace {

using Tokens = std::vector<TokenId>;

Tokens text(TokenId first, int count) {
  Tokens tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

Tokens operator+(Tokens left, const Tokens& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

// A hybrid model whose every sampled token is 0. A slab holds one state, or 512 tokens.
class Snapshots : public testing::Test {
 protected:
  static constexpr int64_t kSlabBytes = 2 * kMiB;
  static constexpr int kStates = 1;

  static RunnerShape make_shape() {
    const ModelSpec model{.caches = {{.shape = {.kv_heads = 4, .head_size = 256}},
                                     {.kind = CacheKind::kState, .state = {1, 24, 128, 128}}}};
    RunnerShape shape{.limits = {.rows = 500, .segments = 8, .pages = 4096},
                      .cache_groups = group_caches(model, kSlabBytes),
                      .scratch_tiers = {{500, 0}}};
    for (CacheGroup& group : shape.cache_groups) group.max_slabs = 1024;
    return shape;
  }

  // Runs a request to its end, and returns the tokens that its last choice found in the cache.
  int answer(SequenceSpec spec, int choices = 1) {
    for (int choice = 0; choice < choices; ++choice) {
      spec.id = next_id_++;
      scheduler_.add(spec);
      spec.leader = spec.leader.value_or(spec.id);
    }
    return run(spec.id);
  }

  // Runs that many different requests together, and returns how often one was preempted.
  int64_t preemptions_among(int requests, int prompt_tokens, int output_tokens) {
    for (int request = 0; request < requests; ++request) {
      scheduler_.add({.id = next_id_++,
                      .prompt = text(request + 1, prompt_tokens),
                      .max_output_tokens = output_tokens,
                      .may_stop_early = true});
    }
    run(next_id_ - 1);
    return scheduler_.preemptions();
  }

  int run(SequenceId watched) {
    int cached_tokens = -1;
    while (scheduler_.oldest()) {
      const int64_t slabs = slab_count(0) + slab_count(kStates);
      const Step& step = scheduler_.next_step({(limit_slabs_ - slabs) * kSlabBytes});
      if (!step.memory.empty()) {
        scheduler_.record_mapping({1, static_cast<int32_t>(step.memory.map.size())});
        continue;
      }
      const std::vector<PickResult> results(step.batch.picks.size());
      most_running_ = std::max(most_running_, scheduler_.running_count());
      for (const Outcome& outcome : scheduler_.complete_step(results)) {
        if (outcome.id == watched) cached_tokens = outcome.cached_prompt_tokens;
        if (outcome.is_exhausted) scheduler_.remove(outcome.id);
      }
    }
    return cached_tokens;
  }

  int answer(const Tokens& prompt, int output_tokens = 2) {
    return answer({.prompt = prompt, .max_output_tokens = output_tokens});
  }

  int slab_count(int group) const { return scheduler_.cache().pool(group).slab_count(); }
  int most_running() const { return most_running_; }
  void limit_to(int slabs) { limit_slabs_ = slabs; }

 private:
  Scheduler scheduler_{make_shape(), true};
  SequenceId next_id_ = 0;
  int most_running_ = 0;
  int64_t limit_slabs_ = 1024;
};

TEST_F(Snapshots, ServeATurnThatDivergesJustBeforeThePromptsEnd) {
  EXPECT_EQ(answer(text(1, 322)), 0);
  EXPECT_EQ(answer(text(1, 318) + text(1000, 200)), 304);
  EXPECT_EQ(answer(text(1, 318) + text(1000, 196) + text(2000, 50)), 496);
}

TEST_F(Snapshots, ServeATurnThatRepeatsTheReplyAndKeepOnlyItsLast) {
  answer(text(1, 100), 1000);
  EXPECT_LE(slab_count(kStates), 4);
  EXPECT_EQ(answer(text(1, 100) + Tokens(1000, 0) + text(1, 20)), 80 + 7 * 128);
}

TEST_F(Snapshots, ServeTheOtherChoices) {
  EXPECT_EQ(answer({.prompt = text(1, 200), .max_output_tokens = 3}, 4), 192);
}

TEST_F(Snapshots, ServeASystemPromptFromItsSecondUse) {
  answer({.prompt = text(1, 170) + text(1000, 300), .max_output_tokens = 1, .opening_tokens = 170});
  EXPECT_EQ(answer(text(1, 170) + text(2000, 300)), 160);
}

TEST_F(Snapshots, ServeAnyOtherSharedPrefixFromItsThirdUse) {
  answer(text(1, 170) + text(1000, 300));
  EXPECT_EQ(answer(text(1, 170) + text(2000, 300)), 0);
  EXPECT_EQ(answer(text(1, 170) + text(3000, 300)), 160);
}

TEST_F(Snapshots, LieAlongALongPrompt) {
  answer(text(1, 6000));
  EXPECT_GT(answer(text(1, 5900) + text(9000, 100)), 5900 - 2048 - 500);
}

TEST_F(Snapshots, AreDoneWithoutAtTheFloor) {
  limit_to(2);
  EXPECT_EQ(answer(text(1, 300)), 0);
  EXPECT_EQ(answer(text(1, 400)), 0);
  EXPECT_EQ(slab_count(kStates), 1);
}

TEST_F(Snapshots, WinMemoryBackAfterALongRequestHasTakenIt) {
  limit_to(16);
  answer(text(10'000, 15 * 512 - 2));
  ASSERT_EQ(slab_count(kStates), 1);
  for (const TokenId chat : {1000, 2000, 3000}) answer(text(chat, 100));
  for (const TokenId chat : {1000, 2000, 3000}) EXPECT_EQ(answer(text(chat, 200)), 80);
}

TEST_F(Snapshots, GoOldestFirstWhenKeysAndValuesNeedTheirRoom) {
  for (const TokenId chat : {1000, 2000, 3000}) answer(text(chat, 100));
  limit_to(slab_count(0) + slab_count(kStates) - 2);
  EXPECT_EQ(answer(text(3000, 104)), 80);
}

TEST_F(Snapshots, AreNotLostToAnAdmissionThatTheRepliesWouldUndo) {
  limit_to(4);  // two states and two prompts, but not their replies
  EXPECT_EQ(preemptions_among(2, 480, 100), 0);
}

TEST_F(Snapshots, LeaveNoRoomForRepliesThatCannotGrowSoFar) {
  limit_to(4);
  EXPECT_EQ(preemptions_among(2, 480, 8), 0);
  EXPECT_EQ(most_running(), 2);
}

}  // namespace
}  // namespace plimsoll
