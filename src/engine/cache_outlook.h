#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "engine/cache_book.h"

namespace plimsoll {

// What the running sequences will hold of the cache in the steps to come. Admitting by today's free
// blocks alone would start sequences that the others' growth then preempts.
//
// It counts only on growth that is sure or nearly so, never on max_tokens alone. Where a reply goes
// on for longer, preemption still makes room.
class CacheOutlook {
 public:
  explicit CacheOutlook(const CacheBook& cache);

  // Replies are expected to be as long as the shortest of the last few.
  void record_reply(int output_tokens);
  void forget_replies();

  void look_from(std::span<Sequence* const> running, int64_t capacity_bytes);
  // For a waiting sequence. Also sets its shared_tokens.
  bool has_room_for(Sequence& sequence) const;
  void add(const Sequence& sequence);

  // The prompt rows a step at which sequences like this one would keep the cache just full.
  int64_t sustainable_rows(const Sequence& sequence) const;
  // The most that it is expected to hold, and what is left if all that run hold that at once.
  int64_t final_bytes(const Sequence& sequence) const;
  int64_t spare_bytes() const { return capacity_bytes_ - final_bytes_; }

 private:
  // A sequence grows by a token a step, then keeps what it has until it must have ended.
  struct Course {
    int64_t bytes = 0;
    int growing_steps = 0;
    int holding_steps = 0;
  };
  // How the total's course changes at one step.
  struct Change {
    int64_t bytes = 0;
    int growing_sequences = 0;
  };

  Course course_of(const Sequence& sequence) const;
  int live_prefix_tokens(Sequence& sequence) const;

  const CacheBook& cache_;
  int64_t token_bytes_ = 0;  // in the groups that keep every token
  int foreseen_tokens_ = 0;  // more of every reply
  std::deque<int> recent_reply_tokens_;
  int likely_reply_tokens_ = 0;
  int64_t capacity_bytes_ = 0;
  int64_t final_bytes_ = 0;
  bool expects_growth_ = false;
  std::vector<Change> changes_;  // by steps from now
};

}  // namespace plimsoll
