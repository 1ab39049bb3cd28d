#pragma once

#include <chrono>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/tensor.h"
#include "engine/engine_state.h"
#include "engine/pipelines/batching.h"
#include "engine/runtime.h"
#include "image/pipeline/pipeline.h"

namespace plimsoll {

struct PipelineCall {
  // One for each of the pipeline's inputs. Their first axis counts the samples, and their bytes
  // match their shapes.
  std::vector<TensorView> inputs;
  std::shared_ptr<void> input_owner;  // dropped as soon as the inputs are no longer needed
  int64_t timeout_us = 0;             // instead of Batching's, if it is not 0
};

struct PipelineOutcome {
  std::optional<Error> error;
  bool has_timed_out = false;
  // Their first axis counts the samples. Samples of different shapes are an error.
  std::vector<TensorView> outputs;
  std::shared_ptr<void> output_owner;  // holds their memory and its charge; ends before the service
  std::chrono::nanoseconds queue_time{};
  std::chrono::nanoseconds compute_time{};
};

// Destroying it cancels a call. Once that returns, the call's `done` is not running and never runs.
using PipelineTicket = std::shared_ptr<void>;

struct BatchCount {
  int64_t batches = 0;
  std::chrono::nanoseconds compute_time{};
};

struct PipelineCounts {
  int waiting_calls = 0;              // not yet in a batch
  std::map<int, BatchCount> by_size;  // of finished batches
};

// A pipeline with its queue. Destroying it ends its unfinished calls with kUnavailable, and gives
// its memory back. Any thread may use it.
class ServedPipeline {
 public:
  virtual ~ServedPipeline() = default;

  // Quick. Throws kUnavailable if the model's queue is full, kOverloaded if the service's is, and
  // kAsleep. `done` is called once, on one of the service's threads; it must be quick, and must not
  // destroy the ticket or this.
  virtual PipelineTicket submit(PipelineCall call, std::function<void(PipelineOutcome)> done) = 0;
  virtual PipelineCounts counts() const = 0;
};

struct PipelineServing {
  std::string name;  // for messages
  Batching batching;
  bool may_use_gpu = true;
  // Of one sample's outputs, where the config fixes their shapes. A limit too low for one full
  // batch stops the load.
  int64_t sample_output_bytes = 0;
};

struct PipelineServiceOptions {
  bool reserve = false;  // never give back
  double idle_release_seconds = 60;
  std::optional<double> sleep_after_seconds;
  double stall_seconds = 120;  // a longer sample or chore makes health_problem() say so
};

struct PipelineServiceStats {
  int waiting_calls = 0;
  int running_calls = 0;
  int64_t gpu_samples = 0;
  int64_t cpu_samples = 0;
  int64_t pinned_bytes = 0;
  int64_t pinned_used_bytes = 0;
};

// Runs image pipelines within the Runtime's limits. It outlives its pipelines. Make it and add
// them before an Engine that shares the Runtime, so that the Engine plans with what is left.
class PipelineService {
 public:
  // Of the host's memory, beside the program's, with that pipeline as the largest. The GPU adds
  // nothing to it, since pipelines can do without.
  static int64_t floor_bytes(const PipelineServing& serving);

  PipelineService(Runtime& runtime, const PipelineServiceOptions& options);
  ~PipelineService();

  // Throws kDoesNotFit with the figures.
  std::unique_ptr<ServedPipeline> add(std::shared_ptr<const Pipeline> pipeline,
                                      PipelineServing serving);

  // As the Engine's functions of the same names.
  Reservation charge_request(int64_t bytes, std::string_view what) const;
  void grow_request_charge(Reservation& charge, int64_t bytes, std::string_view what) const;
  std::optional<std::string> health_problem() const;
  EngineState state() const;
  PipelineServiceStats stats() const;

  // Lets accepted calls finish, then gives everything back. Until wake_up(), submit() throws
  // kAsleep; a service that fell asleep by itself wakes for the next call instead.
  std::future<void> sleep();
  void wake_up();

 private:
  class Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace plimsoll
