#pragma once

#include <atomic>
#include <chrono>
#include <deque>
#include <future>
#include <memory>
#include <thread>

#include "engine/completion.h"
#include "engine/engine.h"
#include "engine/image_feeder.h"
#include "engine/job_table.h"
#include "engine/replica_chooser.h"
#include "engine/residency.h"
#include "engine/seat.h"
#include "engine/watchdog.h"

namespace plimsoll {

// The thread that joins the scheduler to the runner and to the clock. While the device runs one
// step, it prepares the next, and turns the last one's tokens into text. Any thread may call the
// public functions; Engine describes them.
class StepLoop {
 public:
  // The residency is from now on this loop's alone. It is awake, unless there is a seat.
  StepLoop(const Runtime& runtime, Residency& residency, const EngineOptions& options,
           MaskMaker& mask_maker, std::shared_ptr<const ImageProcessor> image_processor,
           const Claim& decoding_claim, Seat* seat);
  // Fails what is unfinished, and joins.
  ~StepLoop();

  const std::shared_ptr<Inbox>& inbox() const { return inbox_; }
  // Gives the job its ids. Throws if the engine cannot take it now.
  void submit(std::shared_ptr<Job> job, GenerationState& state);

  ReplicaLoad load(int more_sequences) const;

  using Answer = std::shared_ptr<Completion>;
  void sleep(Unfinished unfinished, Answer answer);
  void pause(Unfinished unfinished, Answer answer);
  void wake_up(Answer answer);
  void finish_held_requests(Answer answer);
  void reset_prefix_cache(Answer answer);
  void give_back(Answer answer);
  void summon(Answer answer);
  // Between two steps, with none in flight.
  void measure_hardware(HardwareLimits& limits, Answer answer);

  EngineState state() const { return state_; }
  bool is_told_to_halt() const { return is_told_to_halt_; }
  EngineStats stats() const;
  std::optional<std::string> health_problem() const;
  std::optional<std::string> waking_problem() const;

 private:
  using Clock = std::chrono::steady_clock;
  // When to come back, if nothing can be done just now.
  using WaitUntil = std::optional<Clock::time_point>;
  // What the engine was told. One that fell asleep by itself is still kRun.
  enum class Order { kRun, kPause, kSleep };

  // `action` runs on the loop's thread. The answer is a success when it returns, unless it has
  // moved that elsewhere.
  void command(Answer answer, std::function<void(Answer&)> action,
               std::optional<bool> is_told_to_sleep = {});

  void run();
  void take_turn(WaitUntil& wait_until);
  void read_letters(WaitUntil wait_until);
  void read_letter(Inbox::Letter& letter);
  void receive(const std::shared_ptr<Job>& job);
  void start_afresh(const Error& cause);
  void abandon_jobs(const Error& reason);
  Scheduler& make_scheduler();
  void close(const Error& reason);
  void publish();

  WaitUntil advance();
  WaitUntil step();
  void collect_images();
  void abandon_steps(const Error& cause);
  WaitUntil rest();
  WaitUntil wake_for_request();
  WaitUntil fail_to_wake(const Error& cause);
  WaitUntil starve(const std::string& cause, Clock::duration retry_after);
  enum class Pace { kAtOnce, kInPieces };
  MappingReport change_memory(const Step& step, Pace pace = Pace::kAtOnce);
  void complete_step();
  void drain();

  void halt(Order order, Unfinished unfinished, Answer& completion);
  void finish_halting();
  void cancel_halting();
  void resume();
  void fall_asleep();
  void wake();
  void take_reserve();
  MappingReport apply_in_pieces(MemoryChange change);
  void set_waking_problem(std::optional<std::string> problem);

  bool starts_new_jobs() const;
  void keep_to_turns();
  int64_t headroom_bytes();

  const Runtime& runtime_;
  const DeviceTraits& traits_;
  Residency& residency_;
  Seat* const seat_;
  const int most_steps_in_flight_;
  const EngineOptions& options_;
  MaskMaker& mask_maker_;
  const std::shared_ptr<Inbox> inbox_ = std::make_shared<Inbox>();
  std::vector<Inbox::Letter> letters_;  // taken from the inbox, and kept until all have been read
  size_t read_letter_count_ = 0;
  std::optional<Scheduler> scheduler_place_;
  Scheduler& scheduler_;
  ImageFeeder image_feeder_;
  EngineStats counts_;
  JobTable jobs_;
  std::deque<Clock::time_point> launch_times_;  // of the steps in flight
  std::vector<PickResult> results_;

  MappingReport mapped_;
  Order order_ = Order::kRun;
  Answer halting_;                     // a sleep or a pause that waits for requests to finish
  Clock::time_point no_growth_until_;  // after a refused mapping
  Clock::time_point no_waking_until_;  // after failing to wake in its turn
  Clock::time_point no_reuse_until_;   // after being asked to give back
  std::optional<Clock::time_point> starved_since_;
  bool has_logged_starving_ = false;
  bool is_summoned_ = false;  // it is to wake, even with no request
  int failed_wakings_ = 0;
  Clock::time_point last_work_ = Clock::now();
  bool has_caches_to_release_ = false;

  std::atomic<bool> is_told_to_halt_ = false;
  std::atomic<bool> is_stopping_ = false;
  std::atomic<EngineState> state_ = EngineState::kIdle;
  Watchdog watchdog_;
  EngineStats published_stats_;                // under the inbox's mutex
  std::optional<std::string> waking_problem_;  // too
  std::thread thread_;
};

}  // namespace plimsoll
