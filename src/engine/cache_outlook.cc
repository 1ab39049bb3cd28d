#include "engine/cache_outlook.h"

#include <algorithm>

namespace plimsoll {
namespace {

// A sequence that can run for longer is worth starting, even if it is preempted then.
constexpr int kStepsAhead = 1024;
// A reply's blocks are free only once its last step has completed, and the next is planned by then.
constexpr int kReleaseLagSteps = 3;
constexpr size_t kRecentReplies = 32;
// A preempted sequence gets back most of its keys and values. But a state is useless once any of
// them has gone, so beside states every reply is expected to go on for this long.
constexpr int kTokensForeseenBesideStates = 128;

// With its share of the slab's padding.
int64_t charged_block_bytes(const CacheGroup& group) {
  return group.slab_bytes / group.blocks_per_slab;
}

}  // namespace

CacheOutlook::CacheOutlook(const CacheBook& cache) : cache_(cache) {
  for (int index = 0; index < cache.group_count(); ++index) {
    const CacheGroup& group = cache.group(index);
    if (group.holds_states()) foreseen_tokens_ = kTokensForeseenBesideStates;
    if (group.cache.kind != CacheKind::kPaged) continue;
    token_bytes_ += charged_block_bytes(group) / kBlockTokens;
  }
}

void CacheOutlook::record_reply(int output_tokens) {
  recent_reply_tokens_.push_back(output_tokens);
  if (recent_reply_tokens_.size() < kRecentReplies) return;
  likely_reply_tokens_ = std::ranges::min(recent_reply_tokens_);
  recent_reply_tokens_.pop_front();
}

void CacheOutlook::forget_replies() {
  recent_reply_tokens_.clear();
  likely_reply_tokens_ = 0;
}

void CacheOutlook::look_from(std::span<Sequence* const> running, int64_t capacity_bytes) {
  capacity_bytes_ = capacity_bytes;
  final_bytes_ = 0;
  expects_growth_ = false;
  changes_.assign(kStepsAhead + 1, {});
  for (const Sequence* const sequence : running) add(*sequence);
}

void CacheOutlook::add(const Sequence& sequence) {
  const Course course = course_of(sequence);
  const int64_t bytes = course.bytes + course.growing_steps * token_bytes_;
  changes_.front().bytes += course.bytes;
  ++changes_.front().growing_sequences;
  --changes_[course.growing_steps].growing_sequences;
  changes_[course.holding_steps].bytes -= bytes;
  final_bytes_ += bytes;
  expects_growth_ |= course.growing_steps > 0;
}

bool CacheOutlook::has_room_for(Sequence& sequence) const {
  sequence.shared_tokens = live_prefix_tokens(sequence);
  const Course course = course_of(sequence);
  // Without growth, the blocks that are free today are the better judge.
  if (!expects_growth_ && course.growing_steps == 0) return true;
  if (final_bytes(sequence) <= spare_bytes()) return true;
  int64_t bytes = course.bytes;
  int64_t growing_sequences = 0;
  for (int step = 0; step < course.holding_steps; ++step) {
    bytes += changes_[step].bytes;
    if (bytes > capacity_bytes_) return false;
    growing_sequences += changes_[step].growing_sequences;
    bytes += token_bytes_ * (growing_sequences + (step < course.growing_steps ? 1 : 0));
  }
  return true;
}

int64_t CacheOutlook::final_bytes(const Sequence& sequence) const {
  const Course course = course_of(sequence);
  return course.bytes + course.growing_steps * token_bytes_;
}

int64_t CacheOutlook::sustainable_rows(const Sequence& sequence) const {
  const Course course = course_of(sequence);
  const int64_t mean_bytes = course.bytes + course.growing_steps * token_bytes_ / 2;
  const int64_t sequences_at_once = capacity_bytes_ / std::max<int64_t>(mean_bytes, 1);
  return sequences_at_once * sequence.length() / std::max(course.growing_steps, 1);
}

CacheOutlook::Course CacheOutlook::course_of(const Sequence& sequence) const {
  const SequenceSpec& spec = sequence.spec;
  const auto steps_until = [&](int output_tokens, int lag_steps) {
    const int steps = sequence.is_removed ? 0 : output_tokens - sequence.output_tokens();
    return std::clamp(steps + lag_steps, 0, kStepsAhead);
  };
  const int sure_tokens = spec.may_stop_early ? spec.min_output_tokens : spec.max_output_tokens;
  const int expected_tokens = std::min(
      std::max({sure_tokens, likely_reply_tokens_, sequence.output_tokens() + foreseen_tokens_}),
      spec.max_output_tokens);
  Course course{.growing_steps = steps_until(expected_tokens, 0),
                .holding_steps = steps_until(spec.max_output_tokens, kReleaseLagSteps)};
  for (int index = 0; index < cache_.group_count(); ++index) {
    const CacheGroup& group = cache_.group(index);
    if (group.cache.kind == CacheKind::kPaged) continue;
    course.bytes += group.most_blocks(sequence.length(), 1) * charged_block_bytes(group);
  }
  // Its last block may be nearly empty.
  course.bytes += (sequence.length() - sequence.shared_tokens + kBlockTokens - 1) * token_bytes_;
  return course;
}

int CacheOutlook::live_prefix_tokens(Sequence& sequence) const {
  for (int index = 0; index < cache_.group_count(); ++index) {
    if (cache_.group(index).cache.kind != CacheKind::kPaged) continue;
    const BlockPool& pool = cache_.pool(index);
    int blocks = 0;
    for (; blocks < (sequence.length() - 1) / kBlockTokens; ++blocks) {
      const std::optional<BlockId> found = pool.find(sequence.key_of(blocks));
      if (!found || !pool.is_live(*found)) break;
    }
    return blocks * kBlockTokens;
  }
  return 0;
}

}  // namespace plimsoll
