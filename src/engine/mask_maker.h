#pragma once

#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>

#include "engine/generation_state.h"
#include "engine/grammar_threads.h"
#include "engine/token_rules.h"
#include "text/grammar/grammar_cache.h"

namespace plimsoll {

// One request's masks. Its Job and the tasks that work on it share it.
struct RequestMasks {
  struct Choice {
    Reservation charge;
    std::vector<uint32_t> mask;
    std::optional<ReplyGuide> guide;
  };

  std::shared_ptr<GenerationState> state;
  std::atomic<bool> is_cancelled = false;
  std::atomic<bool> is_slow = false;  // its last mask took long
  std::optional<TokenRules> rules;
  Choice first;  // the mask of every choice's first token, so that waiting ones hold no matcher
  std::vector<std::unique_ptr<Choice>> choices;  // from their first token until they end
};

// Compiles formats and fills masks on threads of its own, so that no grammar holds up a step or a
// plain request. Each result reaches the step loop as an Inbox::MaskNews.
class MaskMaker {
 public:
  // `funds` is called on those threads.
  MaskMaker(const MaskVocabulary& vocabulary, GrammarFunds funds, int64_t cache_bytes);

  // These three are for the step thread.

  // Makes the first mask of every choice.
  void begin(const std::shared_ptr<RequestMasks>& masks);
  // Makes the mask that follows `token`. That choice has no other task.
  void advance(const std::shared_ptr<RequestMasks>& masks, int choice, TokenId token);
  // After a step. Most masks take microseconds, and their sequences should not miss the next one.
  void wait_briefly();

  // Any thread may call it.
  void drop_caches() { cache_.clear(); }

 private:
  using Clock = std::chrono::steady_clock;

  // Runs `work` on those threads, and sends any failure as the request's.
  void submit(GrammarThreads& threads, const std::shared_ptr<RequestMasks>& masks,
              std::function<void()> work, bool is_awaited = false);
  void make_first_mask(RequestMasks& masks, std::shared_ptr<const Grammar> grammar);
  void make_next_mask(RequestMasks& masks, int index, TokenId token);
  void take_mask(RequestMasks::Choice& choice) const;

  const MaskVocabulary vocabulary_;
  const GrammarFunds funds_;
  GrammarCache cache_;

  std::mutex mutex_;
  std::condition_variable all_done_;
  int awaited_ = 0;  // of the masks that were asked for since the last wait
  int64_t round_ = 0;
  Clock::time_point last_wait_ = Clock::now();

  // A slow grammar delays only its like. The quick threads end first, since they feed the others.
  GrammarThreads compiling_threads_;
  GrammarThreads slow_threads_;
  GrammarThreads quick_threads_;
};

}  // namespace plimsoll
