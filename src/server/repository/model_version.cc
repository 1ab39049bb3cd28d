#include "server/repository/model_version.h"

#include <utility>

#include "base/log.h"

namespace plimsoll {
namespace {

using Clock = std::chrono::steady_clock;

void add(TimeTotal& total, std::chrono::nanoseconds time) {
  ++total.count;
  total.ns += time.count();
}

bool is_rejection(const Error& error) {
  return error.kind() == ErrorKind::kOverloaded || error.kind() == ErrorKind::kUnavailable ||
         error.kind() == ErrorKind::kAsleep;
}

}  // namespace

// The ticket that a caller holds.
class ModelVersion::Call {
 public:
  explicit Call(std::shared_ptr<ModelVersion> model) : version(std::move(model)) {}

  ~Call() {
    ticket.reset();
    if (has_ended) return;
    version->count_failure(*this, FailureReason::kCanceled);
    version->end_call(*this);
  }

  const std::shared_ptr<ModelVersion> version;
  const Clock::time_point start = Clock::now();
  PipelineTicket ticket;
  bool has_ended = false;
};

ModelVersion::ModelVersion(int64_t number, ModelSettings settings,
                           std::unique_ptr<ServedPipeline> served, bool keeps_summaries)
    : number_(number),
      settings_(std::move(settings)),
      served_(std::move(served)),
      summaries_(keeps_summaries ? std::make_unique<Summaries>() : nullptr) {}

std::shared_ptr<ModelVersion::Call> ModelVersion::open_call() {
  auto call = std::make_shared<Call>(shared_from_this());
  const std::lock_guard lock(mutex_);
  ++open_call_count_;
  return call;
}

PipelineTicket ModelVersion::infer(std::shared_ptr<Call> call, InferRequest request,
                                   std::function<void(InferResult)> done) {
  ModelVersion& version = *call->version;
  try {
    call->ticket = version.submit(*call, std::move(request), std::move(done));
  } catch (const Error& error) {
    version.count_failure(*call,
                          is_rejection(error) ? FailureReason::kRejected : FailureReason::kOther);
    version.end_call(*call);
    throw;
  }
  return call;
}

PipelineTicket ModelVersion::submit(Call& call, InferRequest request,
                                    std::function<void(InferResult)> done) {
  PipelineCall work{.inputs = settings_.signature.bind_inputs(request.inputs),
                    .input_owner = std::move(request.input_owner),
                    .timeout_us = timeout_us_for(request.timeout_us)};
  const int64_t sample_count = work.inputs.empty() ? 1 : work.inputs.front().shape.extents.front();
  auto finish = [this, &call, sample_count, done = std::move(done),
                 wanted =
                     settings_.signature.find_outputs(request.outputs)](PipelineOutcome outcome) {
    InferResult result = present(outcome, wanted);
    if (!result.error) {
      count_success(call, sample_count, outcome);
    } else {
      const bool was_refused = outcome.has_timed_out || is_rejection(*result.error);
      count_failure(call, was_refused ? FailureReason::kRejected : FailureReason::kBackend);
    }
    done(std::move(result));
    end_call(call);
  };
  // Until submit() returns, the pipeline has to stay, though the call may have ended.
  const std::shared_lock serving(served_mutex_);
  if (!served_) fail(ErrorKind::kUnavailable, "the server is shutting down");
  return served_->submit(std::move(work), std::move(finish));
}

// As in Triton, a request may only shorten the config's timeout, and only where that is allowed.
int64_t ModelVersion::timeout_us_for(int64_t asked_us) {
  if (asked_us <= 0) return 0;
  if (!settings_.allows_timeout_override) {
    if (has_warned_of_timeout_.exchange(true)) return 0;
    log_warning("model '{}': a request's timeout has no effect without allow_timeout_override",
                settings_.signature.model_name);
    return 0;
  }
  const int64_t configured_us = settings_.batching.timeout_us;
  return std::min(asked_us, configured_us > 0 ? configured_us : kLongestWaitUs);
}

InferResult ModelVersion::present(PipelineOutcome& outcome, std::span<const int> wanted) {
  const Signature& signature = settings_.signature;
  InferResult result{std::move(outcome.error), {signature.model_name, std::to_string(number_)}};
  if (result.error) return result;
  try {
    for (const int index : wanted) {
      const Port& port = signature.outputs[index];
      TensorView& tensor = outcome.outputs[index];
      const bool is_as_declared =
          signature.present_output(index, tensor.shape) && tensor.shape.type == port.type;
      if (!is_as_declared && !has_warned_of_dims_.exchange(true)) {
        log_warning("model '{}': output '{}' came out as {} {}, but the config says {} {}",
                    signature.model_name, port.name, element_type_name(tensor.shape.type),
                    format_shape(tensor.shape.extents), element_type_name(port.type),
                    format_shape(signature.full_dims(port)));
      }
      result.outputs.push_back({port.name, std::move(tensor)});
    }
  } catch (const Error& error) {
    return {error, std::move(result.model)};
  }
  result.output_owner = std::move(outcome.output_owner);
  return result;
}

void ModelVersion::count_success(const Call& call, int64_t sample_count,
                                 const PipelineOutcome& outcome) {
  const std::lock_guard lock(mutex_);
  const Clock::time_point now = Clock::now();
  totals_.last_inference_ms =
      std::chrono::system_clock::now().time_since_epoch() / std::chrono::milliseconds(1);
  totals_.inference_count += sample_count;
  add(totals_.success, now - call.start);
  add(totals_.queue, outcome.queue_time);
  add(totals_.compute_input, {});
  add(totals_.compute_infer, outcome.compute_time);
  add(totals_.compute_output, {});
  if (!summaries_) return;
  summaries_->request.add(now - call.start, now);
  summaries_->queue.add(outcome.queue_time, now);
  summaries_->compute.add(outcome.compute_time, now);
}

void ModelVersion::count_failure(const Call& call, FailureReason reason) {
  const std::lock_guard lock(mutex_);
  add(totals_.fail, Clock::now() - call.start);
  ++totals_.failures[static_cast<int>(reason)];
}

void ModelVersion::end_call(Call& call) {
  const std::lock_guard lock(mutex_);
  call.has_ended = true;
  if (--open_call_count_ == 0) call_ended_.notify_all();
}

PipelineCounts ModelVersion::pipeline_counts() const {
  const std::shared_lock serving(served_mutex_);
  return served_ ? served_->counts() : PipelineCounts();
}

ModelStatistics ModelVersion::statistics() const {
  const PipelineCounts counts = pipeline_counts();
  const std::lock_guard lock(mutex_);
  ModelStatistics statistics = totals_;
  statistics.name = settings_.signature.model_name;
  statistics.version = std::to_string(number_);
  statistics.pending_count = counts.waiting_calls;
  for (auto [size, count] : counts.by_size) {
    if (const auto before = forgotten_.by_size.find(size); before != forgotten_.by_size.end()) {
      count.batches -= before->second.batches;
      count.compute_time -= before->second.compute_time;
    }
    if (count.batches == 0) continue;
    statistics.execution_count += count.batches;
    statistics.batches.push_back(
        {size, {count.batches}, {count.batches, count.compute_time.count()}, {count.batches}});
  }
  if (summaries_) {
    const Clock::time_point now = Clock::now();
    statistics.recent = {summaries_->request.quantiles(now), summaries_->queue.quantiles(now),
                         summaries_->compute.quantiles(now)};
  }
  return statistics;
}

void ModelVersion::forget_calls() {
  PipelineCounts counts = pipeline_counts();
  const std::lock_guard lock(mutex_);
  forgotten_ = std::move(counts);
  totals_ = {};
  if (summaries_) *summaries_ = {};
}

void ModelVersion::close(const std::stop_token& stop) {
  {
    std::unique_lock lock(mutex_);
    call_ended_.wait(lock, stop, [this] { return open_call_count_ == 0; });
  }
  std::unique_ptr<ServedPipeline> served;
  const std::lock_guard lock(served_mutex_);
  served = std::move(served_);
}

}  // namespace plimsoll
