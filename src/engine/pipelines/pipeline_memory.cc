#include "engine/pipelines/pipeline_memory.h"

#include <algorithm>
#include <thread>

#include "base/error.h"
#include "engine/machine.h"
#include "engine/request_room.h"
#include "memory/host_memory.h"

namespace plimsoll {
namespace {

constexpr int64_t kRequestsFloorBytes = 16 * kMiB;
constexpr int64_t kLeastRepliesBytes = 4 * kMiB;
constexpr int64_t kWorkFloorBytes = 48 * kMiB;  // a photograph of 12 megapixels
constexpr auto kLongestWait = std::chrono::seconds(10);

int64_t replies_floor_bytes(int64_t batch_bytes) {
  return BufferPool::room_for(std::max(batch_bytes, kLeastRepliesBytes));
}

std::shared_ptr<BufferPool> make_pool(const Claim& claim, Account account) {
  return std::make_shared<BufferPool>(std::make_shared<HostMapper>(), claim, account);
}

void check_patience(BufferPool::Clock::time_point since, int64_t bytes, std::string_view what) {
  if (BufferPool::Clock::now() - since <= kLongestWait) return;
  fail(ErrorKind::kOverloaded,
       "{} would take {}, and for {} s other requests have left no room; try again shortly", what,
       format_byte_size(bytes), kLongestWait.count());
}

// Whoever frees the room may be another tenant, which cannot say so.
void pause() {
  std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace

int64_t PipelineMemory::floor_bytes(int64_t batch_bytes) {
  return kRequestsFloorBytes + replies_floor_bytes(batch_bytes) + kWorkFloorBytes;
}

PipelineMemory::PipelineMemory(Runtime& runtime)
    : runtime_(runtime),
      standing_claim_(runtime.host_ledger().open_claim()),
      request_claim_(runtime.host_ledger().open_claim()),
      reply_claim_(runtime.host_ledger().open_claim()),
      work_claim_(runtime.host_ledger().open_claim()),
      share_bytes_(std::max<int64_t>(standing_claim_.ceiling_bytes() - floor_bytes(0), 0) / 3),
      replies_(make_pool(reply_claim_, Account::kRequests)),
      work_(make_pool(work_claim_, Account::kImages)) {
  request_claim_.set_cap(kRequestsFloorBytes + share_bytes_);
  if (!request_claim_.try_set_floor(kRequestsFloorBytes) ||
      !work_claim_.try_set_floor(kWorkFloorBytes)) {
    refuse_floor("an image pipeline", 0);
  }
  promise_replies("an image pipeline", 0);
}

void PipelineMemory::promise_replies(std::string_view who, int64_t batch_bytes) {
  const int64_t floor_bytes = replies_floor_bytes(batch_bytes);
  const int64_t growth_bytes = floor_bytes - reply_claim_.floor_bytes();
  const int64_t contested_bytes = standing_claim_.ceiling_bytes() - standing_claim_.used_bytes();
  if (growth_bytes > std::max<int64_t>(contested_bytes, 0)) refuse_floor(who, batch_bytes);
  wait_for_standing_room(growth_bytes, [&] { return reply_claim_.try_set_floor(floor_bytes); });
  reply_claim_.set_cap(std::max(floor_bytes, replies_floor_bytes(0) + share_bytes_));
}

void PipelineMemory::refuse_floor(std::string_view who, int64_t batch_bytes) const {
  const int64_t left_bytes = standing_claim_.ceiling_bytes() - standing_claim_.used_bytes() +
                             reply_claim_.floor_bytes() + request_claim_.floor_bytes() +
                             work_claim_.floor_bytes();
  const Machine& machine = runtime_.machine();
  fail(ErrorKind::kDoesNotFit,
       "{} needs {} of the host's memory beside the program, {} of it for the outputs of one "
       "batch, but only {} is left: {}\n  raise {}, or lower max_batch_size",
       who, format_byte_size(floor_bytes(batch_bytes)),
       format_byte_size(replies_floor_bytes(batch_bytes)), format_byte_size(left_bytes),
       machine.host_limit.origin, machine.gpu ? "--host-memory-limit" : "--memory-limit");
}

Reservation PipelineMemory::charge_pipeline(int64_t bytes) {
  const int64_t left_bytes = standing_claim_.ceiling_bytes() - standing_claim_.used_bytes();
  if (bytes > left_bytes) {
    fail(ErrorKind::kDoesNotFit, "the pipeline takes {}, but only {} is left: {}",
         format_byte_size(bytes), format_byte_size(std::max<int64_t>(left_bytes, 0)),
         runtime_.machine().host_limit.origin);
  }
  Reservation charge = standing_claim_.reserve(Account::kWeights, 0);
  wait_for_standing_room(bytes, [&] { return charge.try_resize(bytes); });
  return charge;
}

void PipelineMemory::grow_request_charge(Reservation& charge, int64_t bytes,
                                         std::string_view what) {
  if (charge.try_resize(bytes)) return;
  check_could_fit(bytes, request_claim_.ceiling_bytes() - kConnectionsBytes, what);
  ask_tenants_for(bytes);
  refuse_for_now(request_claim_, bytes, what);
}

void PipelineMemory::set_pinning_mapper(std::shared_ptr<PageMapper> mapper) {
  std::shared_ptr<BufferPool> pool;
  if (mapper) pool = std::make_shared<BufferPool>(mapper, reply_claim_, Account::kStaging);
  {
    const std::lock_guard lock(mutex_);
    pinned_replies_.swap(pool);
  }
  // Replies that are still being sent keep their own pages only.
  if (pool) pool->release_idle_since(Clock::time_point::max());
}

BufferPool::Buffer PipelineMemory::try_take_reply(int64_t bytes, bool is_pinned,
                                                  Clock::time_point since) {
  constexpr std::string_view kWhat = "the outputs";
  const std::shared_ptr<BufferPool> pool = is_pinned ? pinned_replies() : replies_;
  PLIMSOLL_CHECK(pool != nullptr);
  const int64_t room_bytes = BufferPool::room_for(bytes);
  check_could_fit(room_bytes, reply_claim_.ceiling_bytes(), kWhat);
  BufferPool::Buffer buffer;
  if (!try_making_room(room_bytes, [&] { return (buffer = pool->try_take(bytes)) != nullptr; })) {
    check_patience(since, room_bytes, kWhat);
  }
  return buffer;
}

std::optional<PipelineMemory::Work> PipelineMemory::try_take_work(int64_t work_bytes,
                                                                  int64_t heap_bytes,
                                                                  Clock::time_point since) {
  constexpr std::string_view kWhat = "decoding it";
  const int64_t room_bytes = BufferPool::room_for(work_bytes) + heap_bytes;
  check_could_fit(room_bytes, work_claim_.ceiling_bytes(), kWhat);
  Work work;
  const auto try_take = [&] {
    std::optional<Reservation> charge = work_claim_.try_reserve(Account::kImages, heap_bytes);
    if (!charge) return false;
    work.buffer = work_->try_take(work_bytes);
    if (work.buffer) work.heap_charge = std::move(*charge);
    return work.buffer != nullptr;
  };
  // Small images must not keep passing a large one.
  const std::lock_guard turn(work_turn_);
  for (;; pause()) {
    const bool is_alone = work_->used_bytes() == 0;
    if (try_making_room(room_bytes, try_take)) return work;
    if (is_alone) break;
  }
  check_patience(since, room_bytes, kWhat);
  return std::nullopt;
}

void PipelineMemory::release_idle_since(Clock::time_point time) {
  for (const std::shared_ptr<BufferPool>& pool : {replies_, work_, pinned_replies()}) {
    if (pool) pool->release_idle_since(time);
  }
}

bool PipelineMemory::has_replies_out() const {
  const std::shared_ptr<BufferPool> pinned = pinned_replies();
  return replies_->used_bytes() > 0 || (pinned && pinned->used_bytes() > 0);
}

std::pair<int64_t, int64_t> PipelineMemory::pinned_bytes() const {
  const std::lock_guard lock(mutex_);
  if (!pinned_replies_) return {};
  return {pinned_replies_->mapped_bytes(), pinned_replies_->used_bytes()};
}

std::shared_ptr<BufferPool> PipelineMemory::pinned_replies() const {
  const std::lock_guard lock(mutex_);
  return pinned_replies_;
}

bool PipelineMemory::try_making_room(int64_t bytes, const std::function<bool()>& try_take) {
  if (try_take()) return true;
  release_idle_since(Clock::time_point::max());
  if (try_take()) return true;
  ask_tenants_for(bytes);
  return false;
}

void PipelineMemory::wait_for_standing_room(int64_t bytes, const std::function<bool()>& try_take) {
  for (const Clock::time_point since = Clock::now(); !try_making_room(bytes, try_take); pause()) {
    check_patience(since, bytes, "loading it");
  }
}

void PipelineMemory::ask_tenants_for(int64_t bytes) {
  // If the pool has the room, our own cap is in the way, and a model should keep its cache.
  if (standing_claim_.available_bytes() >= bytes) return;
  const Clock::time_point now = Clock::now();
  if (now - asked_at_.load() < std::chrono::milliseconds(100)) return;
  asked_at_ = now;
  runtime_.ask_to_give_back();
}

}  // namespace plimsoll
