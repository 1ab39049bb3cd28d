#pragma once

#include <atomic>
#include <chrono>
#include <map>
#include <memory>
#include <thread>

#include "engine/engine.h"
#include "engine/job.h"
#include "runner/runner.h"

namespace plimsoll {

// The thread that joins the scheduler to the runner and to the clock. While the device runs one
// step, it prepares the next, and turns the last one's tokens into text.
class StepLoop {
 public:
  struct Dependencies {
    Runner& runner;
    const Claim& device_claim;
    const DeviceTraits& traits;
    const EngineOptions& options;
    std::function<std::string()> describe_holders;
  };

  explicit StepLoop(Dependencies dependencies);
  // Fails what is unfinished, and joins.
  ~StepLoop();

  const std::shared_ptr<Inbox>& inbox() const { return inbox_; }
  EngineStats stats() const;
  std::optional<std::string> health_problem() const;

 private:
  using Clock = std::chrono::steady_clock;

  void run();
  // False when asked to stop.
  bool read_mail(std::optional<Clock::time_point> wait_until);
  // Returns when to come back, if nothing can be done just now.
  std::optional<Clock::time_point> advance();
  std::optional<Clock::time_point> rest();
  Clock::time_point starve();
  bool change_memory(const Step& step);
  void complete_step();
  void drain();
  void forget(std::map<SequenceId, std::shared_ptr<Job>>::iterator job);
  void close(const Error& reason);
  void publish_stats();

  const Dependencies with_;
  const std::shared_ptr<Inbox> inbox_ = std::make_shared<Inbox>();
  Scheduler scheduler_;
  std::map<SequenceId, std::shared_ptr<Job>> jobs_;  // by first id
  std::vector<PickResult> results_;
  EngineStats counts_;

  Clock::time_point no_growth_until_;  // after a refused mapping
  Clock::time_point no_reuse_until_;   // after being asked to give back
  std::optional<Clock::time_point> starved_since_;
  std::optional<Clock::time_point> last_work_;  // nothing once the caches have gone back

  std::atomic<Clock::time_point> last_sign_of_life_;
  std::atomic<bool> is_busy_ = false;
  EngineStats published_stats_;  // under the inbox's mutex
  std::thread thread_;
};

}  // namespace plimsoll
