#pragma once

#include <chrono>
#include <map>
#include <memory>

#include "engine/job.h"
#include "engine/request_meter.h"

namespace plimsoll {

// The unfinished jobs of a step loop. It keeps the scheduler and the stats in step with them.
class JobTable {
 public:
  using Clock = std::chrono::steady_clock;

  JobTable(Scheduler& scheduler, RequestStats& stats) : scheduler_(scheduler), stats_(stats) {}

  // A job is held until start_held(). One that is here already stays as it is.
  void hold(const std::shared_ptr<Job>& job);
  void start_held();
  bool empty() const { return entries_.empty(); }
  int held_sequences() const { return held_sequences_; }
  bool has_started_jobs() const { return entries_.size() > held_count_; }

  void accept(const Outcome& outcome, const StepTimes& times);
  void accept_mask(const Inbox::MaskNews& news);
  // When the job of that sequence was started.
  Clock::time_point start_time(SequenceId id);
  // Ends the job of that sequence, if it is still there.
  void fail(SequenceId id, const Error& error, RequestEnd end = RequestEnd::kError);
  void fail_all(const Error& error, RequestEnd end = RequestEnd::kError);
  // The same without a word to the scheduler, which an exception has left unfit for use.
  void abandon_all(const Error& error);

 private:
  struct Entry {
    std::shared_ptr<Job> job;
    RequestMeter meter;
    std::optional<Clock::time_point> start_time;
  };
  using Entries = std::map<SequenceId, Entry>;  // by first id, so the held ones come last

  Entries::iterator find(SequenceId id);
  void erase(Entries::iterator entry);

  Scheduler& scheduler_;
  RequestStats& stats_;
  Entries entries_;
  size_t held_count_ = 0;
  int held_sequences_ = 0;
};

}  // namespace plimsoll
