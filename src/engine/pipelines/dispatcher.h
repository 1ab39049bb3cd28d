#pragma once

#include <list>

#include "engine/pipelines/housekeeper.h"

namespace plimsoll {

// One pipeline's calls. The Dispatcher's mutex guards what changes.
struct PipelineQueue {
  std::shared_ptr<const Pipeline> pipeline;
  PipelineServing serving;
  Reservation charge;
  std::deque<std::shared_ptr<Call>> waiting;
  std::list<std::shared_ptr<Call>> running;
  std::map<int, BatchCount> batches_by_size;

  bool uses_gpu() const { return serving.may_use_gpu && pipeline->can_use_gpu(); }
};

// A thread that forms batches, gives their calls room for outputs, and hands their samples to the
// workers. In between, it runs the Housekeeper.
class Dispatcher {
 public:
  struct Parts {
    PipelineMemory& memory;
    SampleQueue& samples;
    PipelineGpu& gpu;
    int most_running_samples;  // beyond these, calls wait, and so form larger batches
  };

  Dispatcher(Parts parts, const PipelineServiceOptions& options);
  // It has no queues left.
  ~Dispatcher();

  void add(PipelineQueue& queue);
  // Ends its calls, and returns when memory that no other queue needs has gone back.
  void remove(PipelineQueue& queue);
  void submit(PipelineQueue& queue, std::shared_ptr<Call> call);

  PipelineCounts counts(const PipelineQueue& queue) const;
  PipelineServiceStats stats() const;
  EngineState state() const;
  double housekeeping_seconds() const { return housekeeper_.busy_seconds(); }

  void give_back();
  std::future<void> sleep();
  void wake_up();

 private:
  using Clock = Call::Clock;
  using Lock = std::unique_lock<std::mutex>;

  struct Batch {
    int sample_count = 0;
    int unfinished_calls = 0;
    Clock::time_point started_at = Clock::now();
  };

  // A call that is in a batch.
  struct Member {
    PipelineQueue* queue;
    std::list<std::shared_ptr<Call>>::iterator place;
    std::shared_ptr<Batch> batch;
    bool is_prepared = false;
    int running_samples = 0;
  };

  void work();
  void sweep(Lock& lock);
  // Gives the time at which a batch that waits to grow is due.
  std::optional<Clock::time_point> dispatch_next();
  void admit(Lock& lock);
  bool try_start(Member& member);
  void complete(const Member& member);
  void tidy(Lock& lock);
  void wait_for_tidying(Lock& lock);
  bool has_calls() const { return waiting_calls_ + running_calls_ > 0; }

  const Parts parts_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::condition_variable settled_;   // a call has ended, or memory has gone back
  std::list<PipelineQueue*> queues_;  // the next to be served is first
  int waiting_calls_ = 0;
  int running_calls_ = 0;
  int64_t running_samples_ = 0;
  bool has_news_ = false;
  bool is_stopping_ = false;
  int leaving_queues_ = 0;
  Housekeeper housekeeper_;
  Clock::time_point swept_at_;
  std::vector<Member> unadmitted_;  // they have no room for outputs yet; only the thread uses it
  std::jthread thread_;
};

}  // namespace plimsoll
