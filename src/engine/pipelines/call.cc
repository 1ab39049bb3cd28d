#include "engine/pipelines/call.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "memory/buffer_pool.h"

namespace plimsoll {
namespace {

// Far beyond any limit, and far from overflow.
constexpr int64_t kMostOutputBytes = int64_t{1} << 46;

TensorShape without_first_axis(const TensorShape& shape) {
  return {shape.type, {shape.extents.begin() + 1, shape.extents.end()}};
}

}  // namespace

Call::Call(std::shared_ptr<const Pipeline> pipeline, PipelineCall request, Reservation charge,
           std::function<void(PipelineOutcome)> done)
    : pipeline_(std::move(pipeline)),
      request_(std::move(request)),
      charge_(std::move(charge)),
      waiting_{static_cast<int>(request_.inputs.front().shape.extents.front()), {}, Clock::now()},
      unfinished_samples_(waiting_.sample_count),
      done_(std::move(done)) {
  for (const TensorView& input : request_.inputs) {
    waiting_.shapes.push_back(without_first_axis(input.shape));
  }
}

void Call::prepare(bool may_use_gpu) {
  started_at_ = Clock::now();
  plans_.resize(sample_count());
  for (int sample = 0; sample < sample_count(); ++sample) {
    SamplePlan& plan = plans_[sample];
    try {
      plan.recipe = pipeline_->prepare(inputs_of(sample));
    } catch (const Error& error) {
      throw naming(sample, error);
    }
    const FusedSample* const fused = plan.recipe->fused();
    if (!may_use_gpu || fused == nullptr) continue;
    plan.gpu_need = slot_need(fused->file, std::ssize(pipeline_->constants()));
  }

  const std::vector<TensorShape>& shapes = plans_.front().recipe->outputs();
  for (size_t output = 0; output < shapes.size(); ++output) {
    for (int sample = 1; sample < sample_count(); ++sample) {
      const TensorShape& other = plans_[sample].recipe->outputs()[output];
      if (other == shapes[output]) continue;
      fail_input(
          "output {} has the shape {} for image 1 but {} for image {}, and a reply's tensor is "
          "rectangular; send such images one to a request, or make the pipeline give one size",
          output, shapes[output].extents, other.extents, sample + 1);
    }
    output_offsets_bytes_.push_back(output_bytes_);
    const int64_t sample_bytes =
        std::min(shapes[output].bytes(), kMostOutputBytes / sample_count());
    output_bytes_ += round_up(sample_bytes * sample_count(), BufferPool::kAlignmentBytes);
  }
}

bool Call::wants_gpu() const {
  return std::ranges::any_of(plans_,
                             [](const SamplePlan& plan) { return plan.gpu_need.has_value(); });
}

void Call::attach_outputs(const std::shared_ptr<std::byte>& buffer) {
  const std::lock_guard lock(mutex_);
  outcome_.output_owner = buffer;
  for (const TensorShape& sample_shape : plans_.front().recipe->outputs()) {
    std::byte* const start = buffer.get() + output_offsets_bytes_[outcome_.outputs.size()];
    for (int sample = 0; sample < sample_count(); ++sample) {
      plans_[sample].outputs.push_back(start + sample * sample_shape.bytes());
    }
    TensorShape shape = sample_shape;
    shape.extents.insert(shape.extents.begin(), sample_count());
    const std::string_view bytes(reinterpret_cast<const char*>(start), shape.bytes());
    outcome_.outputs.push_back({std::move(shape), bytes});
  }
}

void Call::fail(const Error& error) {
  const std::lock_guard lock(mutex_);
  if (!outcome_.error) outcome_.error = error;
  has_ended_ = true;
}

void Call::fail_sample(int sample, const Error& error) {
  fail(naming(sample, error));
}

void Call::time_out() {
  fail({ErrorKind::kUnavailable, "Request timeout expired"});
  const std::lock_guard lock(mutex_);
  outcome_.has_timed_out = true;
}

void Call::cancel() {
  std::function<void(PipelineOutcome)> done;  // what it holds ends outside the lock
  const std::lock_guard lock(mutex_);
  done = std::exchange(done_, nullptr);
  has_ended_ = true;
}

void Call::answer() {
  plans_ = std::vector<SamplePlan>();
  request_ = {};
  pipeline_.reset();
  charge_ = {};
  std::function<void(PipelineOutcome)> done;
  const std::lock_guard lock(mutex_);
  done = std::exchange(done_, nullptr);
  PipelineOutcome outcome = std::exchange(outcome_, {});
  if (!done) return;
  if (outcome.error) {
    outcome.outputs.clear();
    outcome.output_owner.reset();
  }
  const Clock::time_point now = Clock::now();
  outcome.queue_time = started_at_.value_or(now) - waiting_.arrival;
  outcome.compute_time = now - started_at_.value_or(now);
  done(std::move(outcome));
}

std::vector<TensorView> Call::inputs_of(int sample) const {
  std::vector<TensorView> inputs;
  for (const TensorShape& shape : waiting_.shapes) {
    const std::string_view all = request_.inputs[inputs.size()].bytes;
    inputs.push_back({shape, all.substr(sample * shape.bytes(), shape.bytes())});
  }
  return inputs;
}

Error Call::naming(int sample, const Error& error) const {
  return {error.kind(),
          fmt::format("image {} of {}: {}", sample + 1, sample_count(), error.what())};
}

}  // namespace plimsoll
