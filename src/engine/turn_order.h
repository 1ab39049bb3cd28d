#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

namespace plimsoll {

// With the CPU, all bytes are the device's.
struct PoolPair {
  int64_t device_bytes = 0;
  int64_t host_bytes = 0;
};

// Which of several models are awake, and how those share the memory beyond their floors. Models
// wake in the order in which they asked, and one that must yield takes no new work, so none
// starves. It is a pure state machine, with no ledger, clock or thread.
class TurnOrder {
 public:
  // `need` is what being awake takes. `floor_bytes` of that are for the memory that comes and goes.
  int add(PoolPair need, int64_t floor_bytes);
  void set_room(PoolPair room) { room_ = room; }

  // Queues a sleeping model. True if it is first and fits beside those that are awake. If it is
  // first and does not fit, enough of them are told to yield: idle ones, least recently used first,
  // and then those that have been awake longest.
  bool ask(int model);
  // For one that was told so, and has found less room than was planned. False if nobody is awake.
  bool make_more_room();
  void seat(int model);
  // It has fallen asleep, or no longer asks.
  void leave(int model);

  // `lacking_bytes` would let it work at its full pace.
  void report(int model, bool is_busy, int64_t used_bytes, int64_t lacking_bytes);
  bool must_yield(int model) const { return members_[model].must_yield; }
  // What it may still take of `available_bytes`. Negative: it is to give so much back.
  int64_t headroom_bytes(int model, int64_t available_bytes) const;
  // Whether another is short of what this one may be holding idle.
  bool is_pressed(int model) const { return wanted_by_others(model) > 0; }
  // Its part of the room that is left beside the largest of the others.
  PoolPair slack(int model) const;
  bool is_first(int model) const { return !queue_.empty() && queue_.front() == model; }
  // Awake, or asking to be.
  bool is_present(int model) const;

 private:
  struct Member {
    PoolPair need;
    int64_t floor_bytes = 0;
    bool is_awake = false;
    bool is_busy = false;
    bool must_yield = false;
    int64_t worked_at = 0;
    int64_t seated_at = 0;
    int64_t used_bytes = 0;
    int64_t lacking_bytes = 0;
  };

  bool fits_without(int model, const std::vector<int>& absent) const;
  std::vector<int> by_dispensability() const;
  void choose_yielders(int model);
  // The first in the queue, if it waits only for memory above others' floors.
  std::optional<int> entering() const;
  int64_t fair_extra_bytes() const;
  int64_t wanted_by_others(int model) const;

  PoolPair room_;
  std::vector<Member> members_;
  std::deque<int> queue_;
  int64_t clock_ = 0;
};

}  // namespace plimsoll
