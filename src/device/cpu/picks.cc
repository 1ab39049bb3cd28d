#include "device/cpu/picks.h"

#include <limits>
#include <span>

#include "base/error.h"
#include "device/cpu/sampling.h"
#include "device/sampling_math.h"

namespace plimsoll::cpu {
namespace {

// One pick's work. The logits stay as they are, since log-probabilities are the model's own.
class Picker {
 public:
  Picker(const KernelSet& kernels, const Pick& pick, std::span<const float> logits, float* scratch)
      : kernels_(kernels), pick_(pick), logits_(logits), scratch_(scratch) {}

  PickResult pick(std::span<const LogitEdit> edits, TokenId uncounted_token,
                  const uint32_t* mask) const {
    PickResult result{.token = PickResult::kNotFinite};
    const float largest = kernels_.largest(logits_.data(), count());
    if (!std::isfinite(largest)) return result;

    if (pick_.known_token != Pick::kNone) {
      PLIMSOLL_CHECK(is_token(pick_.known_token));
      result.token = pick_.known_token;
    } else if (edits.empty() && uncounted_token == Pick::kNone && mask == nullptr) {
      result.token = choose(logits_, largest);
    } else {
      edit_into_scratch(edits, uncounted_token);
      if (mask != nullptr) mask_scratch(mask);
      result.token = choose({scratch_, logits_.size()}, kernels_.largest(scratch_, count()));
    }
    if (result.token != PickResult::kNotFinite && pick_.top_count != Pick::kNone) {
      add_logprobs(largest, result);
    }
    return result;
  }

 private:
  int count() const { return static_cast<int>(logits_.size()); }
  bool is_token(TokenId token) const { return token >= 0 && token < count(); }

  void edit_into_scratch(std::span<const LogitEdit> edits, TokenId uncounted_token) const {
    std::ranges::copy(logits_, scratch_);
    const auto apply = [&](const LogitEdit& edit) {
      PLIMSOLL_CHECK(is_token(edit.token));
      scratch_[edit.token] = edited_logit(logits_[edit.token], edit, pick_);
    };
    LogitEdit uncounted{.token = uncounted_token};
    for (const LogitEdit& edit : edits) {
      apply(edit);
      if (edit.token == uncounted_token) uncounted = edit;
    }
    if (uncounted_token != Pick::kNone) apply(counted_once_more(uncounted));
  }

  void mask_scratch(const uint32_t* mask) const {
    for (TokenId token = 0; token < count(); ++token) {
      if (!mask_allows(mask, token)) scratch_[token] = -std::numeric_limits<float>::infinity();
    }
  }

  TokenId choose(std::span<const float> logits, float largest) const {
    if (!std::isfinite(largest)) return PickResult::kNotFinite;
    const auto best =
        static_cast<TokenId>(std::find(logits.begin(), logits.end(), largest) - logits.begin());
    return pick_.temperature > 0 ? draw_token(logits, best, pick_, scratch_) : best;
  }

  void add_logprobs(float largest, PickResult& result) const {
    const auto log_sum =
        static_cast<float>(std::log(kernels_.sum_of_exps(logits_.data(), count(), largest)));
    const float own = logits_[result.token];
    result.logprob = own - largest - log_sum;
    result.rank = 1;
    for (const float logit : logits_) result.rank += logit > own ? 1 : 0;

    const std::span top(result.top, std::min({pick_.top_count, kMaxTopLogprobs, count()}));
    if (top.empty()) return;
    list_largest_logits(top);
    for (TokenLogprob& entry : top) entry.logprob = entry.logprob - largest - log_sum;
  }

  void list_largest_logits(std::span<TokenLogprob> top) const {
    size_t listed = 0;
    for (TokenId token = 0; token < count(); ++token) {
      const float logit = logits_[token];
      if (listed == top.size() && logit <= top.back().logprob) continue;
      listed = std::min(listed + 1, top.size());
      size_t place = listed - 1;
      for (; place > 0 && top[place - 1].logprob < logit; --place) top[place] = top[place - 1];
      top[place] = {token, logit};
    }
  }

  const KernelSet& kernels_;
  const Pick& pick_;
  const std::span<const float> logits_;
  float* const scratch_;
};

}  // namespace

int64_t pick_workspace_bytes(const PickOp& op, int thread_count) {
  return int64_t{std::min(op.pick_count, thread_count)} * op.vocabulary_size *
         int64_t{sizeof(float)};
}

void run_picks(const Processor& processor, const Batch& batch, const PickOp& op,
               std::byte* workspace, TokenId* slots, PickResult* results) {
  PLIMSOLL_CHECK(op.first_pick + op.pick_count <= std::ssize(batch.picks));
  const size_t vocabulary = op.vocabulary_size;
  processor.team.run(op.pick_count, [&](int task, int member) {
    const Pick& pick = batch.picks[op.first_pick + task];
    const int scratch_row = op.pick_count <= processor.team.size() ? task : member;
    const Picker picker(processor.kernels, pick, {op.logits + task * vocabulary, vocabulary},
                        reinterpret_cast<float*>(workspace) + scratch_row * vocabulary);
    const bool has_slot = pick.slot != Pick::kNone;
    const bool has_mask = pick.first_mask_word != Pick::kNone;
    const PickResult result =
        picker.pick(std::span(batch.edits).subspan(pick.first_edit, pick.edit_count),
                    has_slot && pick.slot_is_uncounted != 0 ? slots[pick.slot] : Pick::kNone,
                    has_mask ? &batch.masks[pick.first_mask_word] : nullptr);
    results[op.first_pick + task] = result;
    // A step that is already queued may embed the slot, so it always holds a real token.
    if (has_slot) slots[pick.slot] = result.token == PickResult::kNotFinite ? 0 : result.token;
  });
}

}  // namespace plimsoll::cpu
