#include "engine/mask_maker.h"

#include <algorithm>

#include "base/refusals.h"
#include "base/thread_pool.h"

namespace plimsoll {
namespace {

using namespace std::chrono_literals;

constexpr int kCompilingThreads = 2;
constexpr int kMostMaskThreads = 8;
constexpr auto kSlowMask = 20ms;

int mask_threads() {
  return std::clamp(usable_core_count() / 2, 2, kMostMaskThreads);
}

void send(const RequestMasks& masks, Inbox::MaskNews news) {
  masks.state->inbox->post([&] { return std::move(news); });
}

void send_failure(const RequestMasks& masks, const Error& error) {
  send(masks, {.id = masks.state->first_id, .error = error});
}

}  // namespace

MaskMaker::MaskMaker(const MaskVocabulary& vocabulary, GrammarFunds funds, int64_t cache_bytes)
    : vocabulary_(vocabulary),
      funds_(std::move(funds)),
      cache_(vocabulary.tokenizer, vocabulary.size, vocabulary.end_tokens, funds_, {}, cache_bytes),
      compiling_threads_(kCompilingThreads),
      slow_threads_(mask_threads()),
      quick_threads_(mask_threads()) {}

void MaskMaker::begin(const std::shared_ptr<RequestMasks>& masks) {
  submit(quick_threads_, masks, [this, masks] {
    const std::optional<OutputFormat>& format = masks->state->request.sampling.format;
    std::shared_ptr<const Grammar> grammar = format ? cache_.find(*format) : nullptr;
    if (grammar || !format) {
      make_first_mask(*masks, std::move(grammar));
      return;
    }
    submit(compiling_threads_, masks, [this, masks, &format] {
      make_first_mask(*masks, cache_.compile(*format, masks->is_cancelled));
    });
  });
}

void MaskMaker::advance(const std::shared_ptr<RequestMasks>& masks, int choice, TokenId token) {
  const bool is_slow = masks->is_slow;
  submit(
      is_slow ? slow_threads_ : quick_threads_, masks,
      [this, masks, choice, token] { make_next_mask(*masks, choice, token); }, !is_slow);
}

void MaskMaker::wait_briefly() {
  std::unique_lock lock(mutex_);
  // To miss a step costs its whole length, so a part of that is worth waiting.
  const Clock::duration part = (Clock::now() - last_wait_) / 4;
  const Clock::duration patience = std::max<Clock::duration>(part, 1ms + 25us * awaited_);
  all_done_.wait_for(lock, std::min<Clock::duration>(patience, kSlowMask),
                     [&] { return awaited_ == 0; });
  awaited_ = 0;
  ++round_;
  last_wait_ = Clock::now();
}

void MaskMaker::submit(GrammarThreads& threads, const std::shared_ptr<RequestMasks>& masks,
                       std::function<void()> work, bool is_awaited) {
  std::optional<int64_t> round;
  if (is_awaited) {
    const std::lock_guard lock(mutex_);
    ++awaited_;
    round = round_;
  }
  const bool is_submitted = threads.try_submit([this, masks, work = std::move(work), round] {
    try {
      if (!masks->is_cancelled) work();
    } catch (const Error& error) {
      send_failure(*masks, error);
    } catch (const std::exception& error) {
      send_failure(*masks, as_error(error));
    }
    const std::lock_guard lock(mutex_);
    if (round == round_ && --awaited_ == 0) all_done_.notify_one();
  });
  if (!is_submitted) {
    send_failure(*masks, Error(ErrorKind::kOverloaded,
                               "the system refuses to start a thread; try again shortly"));
  }
}

void MaskMaker::make_first_mask(RequestMasks& masks, std::shared_ptr<const Grammar> grammar) {
  const Request& request = masks.state->request;
  const TokenRules& rules = masks.rules.emplace(request, vocabulary_, std::move(grammar), funds_);
  take_mask(masks.first);
  const MaskMeaning meaning = ReplyGuide(rules, masks.is_cancelled).fill(masks.first.mask);
  send(masks, {masks.state->first_id, request.sampling.n, masks.first.mask, meaning});
}

void MaskMaker::make_next_mask(RequestMasks& masks, int index, TokenId token) {
  const Clock::time_point start = Clock::now();
  std::unique_ptr<RequestMasks::Choice>& choice = masks.choices[index];
  if (!choice) {
    choice = std::make_unique<RequestMasks::Choice>();
    take_mask(*choice);
    choice->guide.emplace(*masks.rules, masks.is_cancelled);
  }
  choice->guide->accept(token);
  const MaskMeaning meaning = choice->guide->fill(choice->mask);
  masks.is_slow = Clock::now() - start > kSlowMask;
  send(masks, {masks.state->first_id + index, 1, choice->mask, meaning});
}

void MaskMaker::take_mask(RequestMasks::Choice& choice) const {
  constexpr int64_t kGuideBytes = 4 * kKiB;  // with the last tokens that bad words need
  const int words = mask_words(vocabulary_.size);
  choice.charge = funds_.open();
  funds_.grow(choice.charge, kGuideBytes + words * int64_t{sizeof(uint32_t)});
  choice.mask.resize(words);
}

}  // namespace plimsoll
