#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>

#include "engine/runtime.h"
#include "memory/buffer_pool.h"

namespace plimsoll {

// The host's memory for pipelines: a claim each for requests, replies and decoding. Each has a
// floor, and the first two a cap, so requests that wait cannot starve the work that they wait for.
class PipelineMemory {
 public:
  struct Work {
    Reservation heap_charge;
    BufferPool::Buffer buffer;
  };
  using Clock = BufferPool::Clock;

  // With a largest batch whose outputs take `batch_bytes`.
  static int64_t floor_bytes(int64_t batch_bytes);

  // Throws kDoesNotFit.
  explicit PipelineMemory(Runtime& runtime);

  // These two wait a moment for other tenants to give way. They throw kOverloaded if those do not,
  // and kDoesNotFit if that would not help.
  void promise_replies(std::string_view who, int64_t batch_bytes);
  Reservation charge_pipeline(int64_t bytes);
  Reservation open_request_charge() const { return request_claim_.reserve(Account::kRequests, 0); }
  void grow_request_charge(Reservation& charge, int64_t bytes, std::string_view what);

  // Replies in its pages can be written by the GPU. Null ends that.
  void set_pinning_mapper(std::shared_ptr<PageMapper> mapper);

  // These give nothing if there is no room now, for a caller that has been asking since `since`.
  // They throw kDoesNotFit if so much can never be had, and kOverloaded once it has asked too long.
  BufferPool::Buffer try_take_reply(int64_t bytes, bool is_pinned, Clock::time_point since);
  // It waits for other images that are being decoded, but for nothing else.
  std::optional<Work> try_take_work(int64_t work_bytes, int64_t heap_bytes,
                                    Clock::time_point since);

  void release_idle_since(Clock::time_point time);
  bool has_replies_out() const;
  // Those that are mapped, and those in use.
  std::pair<int64_t, int64_t> pinned_bytes() const;

 private:
  // Null without a pinning mapper.
  std::shared_ptr<BufferPool> pinned_replies() const;
  bool try_making_room(int64_t bytes, const std::function<bool()>& try_take);
  void wait_for_standing_room(int64_t bytes, const std::function<bool()>& try_take);
  [[noreturn]] void refuse_floor(std::string_view who, int64_t batch_bytes) const;
  void ask_tenants_for(int64_t bytes);

  Runtime& runtime_;
  Claim standing_claim_;
  Claim request_claim_;
  Claim reply_claim_;
  Claim work_claim_;
  const int64_t share_bytes_;
  const std::shared_ptr<BufferPool> replies_;
  const std::shared_ptr<BufferPool> work_;
  std::mutex work_turn_;
  std::atomic<Clock::time_point> asked_at_{};
  mutable std::mutex mutex_;
  std::shared_ptr<BufferPool> pinned_replies_;
};

}  // namespace plimsoll
