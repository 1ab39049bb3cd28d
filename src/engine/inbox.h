#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/error.h"
#include "engine/sequence.h"

namespace plimsoll {

class Job;

// How other threads reach the step loop. It is shared, since a Generation may outlive its engine.
struct Inbox {
  struct Mail {
    std::vector<std::shared_ptr<Job>> arrivals;
    std::vector<SequenceId> cancellations;  // the first id of each job
    std::vector<std::function<void()>> commands;
    bool asks_to_give_back = false;
    bool asks_to_stop = false;
  };

  // `change` runs under the lock.
  template <typename Change>
  void post(Change&& change) {
    {
      const std::lock_guard lock(mutex);
      change();
      has_mail = true;
    }
    changed.notify_one();
  }

  std::mutex mutex;
  std::condition_variable changed;
  Mail mail;
  bool has_mail = false;
  int queued_sequences = 0;
  SequenceId next_id = 0;
  std::optional<Error> closed_because;
};

}  // namespace plimsoll
