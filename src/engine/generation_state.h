#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>

#include "engine/generation.h"
#include "engine/inbox.h"
#include "engine/request.h"
#include "memory/ledger.h"

namespace plimsoll {

// What a caller's Generation and the engine's Job share.
struct GenerationState {
  // `change` adds to `waiting`, under the lock.
  template <typename Change>
  void deliver(Change&& change) {
    const std::lock_guard lock(mutex);
    change(waiting);
    is_finished = waiting.finished;
    if (std::exchange(has_news, true)) return;
    arrived.notify_all();
    if (on_output) on_output();
  }

  // First, so that they end after what they pay for.
  Reservation charge;
  Reservation growth_charge;  // for replies beyond what was prepaid
  Request request;
  std::vector<ImageReport> images;
  std::shared_ptr<Inbox> inbox;
  SequenceId first_id = 0;

  std::mutex mutex;
  std::condition_variable arrived;
  std::function<void()> on_output;
  GenerationOutput waiting;
  bool has_news = false;
  bool is_finished = false;
};

}  // namespace plimsoll
