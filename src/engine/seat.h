#pragma once

#include <chrono>
#include <functional>
#include <mutex>
#include <optional>
#include <vector>

#include "engine/turn_order.h"
#include "memory/ledger.h"

namespace plimsoll {

// What the models of one Runtime share when they take turns. It outlives them.
struct Turns {
  double spare_share = 0;  // of the host's spare room, that each may be promised
  std::mutex mutex;
  TurnOrder order;
  std::vector<std::function<void()>> alarms;  // by model; each wakes its step loop
};

// One model's place among those. It raises the model's floors for its turn, and lowers them again.
// All but need() and host_slack_bytes() are for its step thread.
class Seat {
 public:
  struct Promise {
    Claim& claim;
    int64_t asleep_bytes = 0;
    int64_t awake_bytes = 0;
  };
  enum class Outcome { kSeated, kNotYet, kNoRoom };

  // The claims have their floors for sleep, and outlive it.
  Seat(Turns& turns, const Promise& device, std::vector<Promise> host, bool is_on_cpu);
  ~Seat();

  void set_alarm(std::function<void()> alarm);
  // kNoRoom: even with every other model asleep.
  Outcome try_to_sit();
  void leave();

  // As in TurnOrder.
  void report(bool is_busy, int64_t lacking_bytes);
  bool must_yield() const;
  bool is_pressed() const;
  int64_t headroom_bytes() const;
  const PoolPair& need() const { return need_; }
  // What it may hold of the host while it sleeps, beyond its floors, and keep no other from waking.
  int64_t host_slack_bytes() const;

 private:
  using Clock = std::chrono::steady_clock;

  void lower_floors();
  void alarm_others() const;

  Turns& turns_;
  const bool is_on_cpu_;
  const Claim& device_claim_;
  std::vector<Promise> promises_;
  PoolPair need_;
  int number_ = 0;
  bool was_lacking_ = false;
  std::optional<Clock::time_point> refused_since_;
};

}  // namespace plimsoll
