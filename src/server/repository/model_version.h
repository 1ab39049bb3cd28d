#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <stop_token>

#include "server/repository/latency_summary.h"
#include "server/repository/model_settings.h"

namespace plimsoll {

// One loaded version of a model: its calls and their statistics. Any thread may use it.
class ModelVersion : public std::enable_shared_from_this<ModelVersion> {
 public:
  class Call;

  ModelVersion(int64_t number, ModelSettings settings, std::unique_ptr<ServedPipeline> served,
               bool keeps_summaries);

  int64_t number() const { return number_; }
  const ModelSettings& settings() const { return settings_; }

  // A call that close() waits for.
  std::shared_ptr<Call> open_call();
  // As Repository::infer().
  static PipelineTicket infer(std::shared_ptr<Call> call, InferRequest request,
                              std::function<void(InferResult)> done);

  ModelStatistics statistics() const;
  // Starts the statistics anew, after a warm-up.
  void forget_calls();

  // Waits for the open calls, unless told to stop, and gives the pipeline's memory back.
  void close(const std::stop_token& stop);

 private:
  struct Summaries {
    LatencySummary request, queue, compute;
  };

  PipelineTicket submit(Call& call, InferRequest request, std::function<void(InferResult)> done);
  int64_t timeout_us_for(int64_t asked_us);
  InferResult present(PipelineOutcome& outcome, std::span<const int> wanted);
  void count_success(const Call& call, int64_t sample_count, const PipelineOutcome& outcome);
  void count_failure(const Call& call, FailureReason reason);
  void end_call(Call& call);
  PipelineCounts pipeline_counts() const;

  const int64_t number_;
  const ModelSettings settings_;
  mutable std::shared_mutex served_mutex_;
  std::unique_ptr<ServedPipeline> served_;  // null once closed
  std::atomic<bool> has_warned_of_timeout_ = false;
  std::atomic<bool> has_warned_of_dims_ = false;

  mutable std::mutex mutex_;
  std::condition_variable_any call_ended_;
  int open_call_count_ = 0;
  ModelStatistics totals_;
  std::unique_ptr<Summaries> summaries_;
  PipelineCounts forgotten_;
};

}  // namespace plimsoll
