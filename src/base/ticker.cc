#include "base/ticker.h"

#include <condition_variable>
#include <mutex>
#include <utility>

namespace plimsoll {

Ticker::Ticker(std::chrono::milliseconds period, std::function<void()> tick) {
  // Made here, since it takes from the heap, and only the caller can report a refusal.
  auto alarm = std::make_unique<std::condition_variable_any>();
  thread_ = std::jthread(
      [period, tick = std::move(tick), alarm = std::move(alarm)](const std::stop_token& stop) {
        std::mutex mutex;
        std::unique_lock lock(mutex);
        while (!alarm->wait_for(lock, stop, period, [&] { return stop.stop_requested(); })) tick();
      });
}

}  // namespace plimsoll
