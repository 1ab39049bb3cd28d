#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <variant>
#include <vector>

#include "base/error.h"
#include "engine/mask_meaning.h"
#include "engine/sequence.h"

namespace plimsoll {

class Job;

// How other threads reach the step loop. It is shared, since a Generation may outlive its engine.
struct Inbox {
  struct Cancellation {
    SequenceId first_id = 0;
  };
  // The next mask of `count` sequences from `id` on, or why their request has failed.
  struct MaskNews {
    SequenceId id = 0;
    int count = 0;
    std::span<const uint32_t> mask;  // valid while their Job lasts
    MaskMeaning meaning;
    std::optional<Error> error;
  };
  using Command = std::function<void()>;
  // One list, so that a request and a command are read in the order they were sent.
  using Letter = std::variant<std::shared_ptr<Job>, Cancellation, MaskNews, Command>;

  // `prepare` runs under the lock and returns the letter. Nothing is posted once it is closed.
  template <typename Prepare>
  void post(Prepare&& prepare) {
    std::unique_lock lock(mutex);
    letters.emplace_back(prepare());
    if (closed_because) letters.clear();
    lock.unlock();
    changed.notify_one();
  }

  void wake_reader() {
    post([] { return Command([] {}); });
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::vector<Letter> letters;
  int queued_sequences = 0;
  SequenceId next_id = 0;
  bool is_told_to_sleep = false;
  std::optional<Error> closed_because;
};

}  // namespace plimsoll
