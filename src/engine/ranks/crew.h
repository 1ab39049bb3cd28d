#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "engine/ranks/rank_process.h"

namespace plimsoll::ranks {

// The processes of one replica, from their start to their end. A thread listens to each. When one
// dies, fails or falls silent, all are killed, and every call throws what has happened.
class Crew {
 public:
  struct Terms {
    std::string model;
    std::vector<std::string> devices;  // one a rank
    int first_number = 0;              // by which its ranks are known among all replicas'
    double stall_seconds = 0;
    std::function<void()> alarm;  // called once, on a listener's thread
  };
  // How long to wait for a rank that reports no progress.
  struct Patience {
    std::string_view doing;
    double seconds = 0;
    std::function<bool()> is_cancelled;
  };

  explicit Crew(Terms terms);
  // Returns when all have ended.
  ~Crew();

  int size() const { return static_cast<int>(members_.size()); }
  void check() const;

  // For one thread at a time.
  void send(int rank, std::span<const std::byte> bytes);
  void send_to_all(const Message& message);
  // The oldest of that kind from every rank.
  std::vector<Body> await(Kind kind, const Patience& patience);

  // As last reported.
  int64_t least_spare_bytes() const;
  std::vector<PoolReport> pools() const;

 private:
  struct Member {
    std::string name;
    std::unique_ptr<RankProcess> process;
    std::deque<Body> answers;
    std::deque<Body> results;
    int64_t spare_bytes = 0;
    int64_t awaited_pulses = 0;  // since its last progress
    std::vector<PoolReport> pools;
    std::thread listener;

    std::deque<Body>& news_of(Kind kind) { return kind == Kind::kAnswer ? answers : results; }
  };

  void attend(int rank);
  void listen(Member& member);
  void accept(Member& member, Kind kind, Body body);
  Error lateness(Kind kind, const Patience& patience);
  // Only the first cause counts, since the others follow from it.
  void break_up(const Error& cause, bool is_alarming = true);
  void dismiss();

  const Terms terms_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Member> members_;
  std::optional<Error> failure_;
};

}  // namespace plimsoll::ranks
