#include "engine/pipelines/sample_queue.h"

#include <algorithm>

namespace plimsoll {
namespace {

int64_t file_bytes_of(const Sample& sample) {
  return std::ssize(sample.plan().recipe->fused()->file);
}

}  // namespace

void SampleQueue::push(std::vector<Sample> samples) {
  const std::lock_guard lock(mutex_);
  const bool is_behind = gpu_slots_ > 0 && std::ssize(for_gpu_) >= gpu_slots_;
  for (Sample& sample : samples) {
    const bool is_for_gpu = sample.plan().gpu_need.has_value();
    (is_for_gpu ? for_gpu_ : for_cpu_).push_back(std::move(sample));
    arrivals_ += is_for_gpu ? 1 : 0;
    overflows_ += is_for_gpu && is_behind ? 1 : 0;
    if (!is_for_gpu || cpu_should_help()) cpu_work_.notify_one();
  }
  gpu_work_.notify_all();
}

void SampleQueue::push_for_cpu(Sample sample) {
  const std::lock_guard lock(mutex_);
  for_cpu_.push_back(std::move(sample));
  cpu_work_.notify_one();
}

bool SampleQueue::serve_on_cpu(const std::function<void(const Sample&)>& work) {
  std::unique_lock lock(mutex_);
  cpu_work_.wait(lock, [&] { return !for_cpu_.empty() || cpu_should_help() || is_closed_; });
  const bool is_helping = for_cpu_.empty();
  std::deque<Sample>& queue = is_helping ? for_gpu_ : for_cpu_;
  if (queue.empty()) return false;
  // The newest would wait longest for the GPU.
  const bool takes_newest = is_helping && gpu_slots_ > 0;
  const Sample sample = std::move(takes_newest ? queue.back() : queue.front());
  takes_newest ? queue.pop_back() : queue.pop_front();
  helping_workers_ += is_helping ? 1 : 0;
  lock.unlock();
  work(sample);
  lock.lock();
  helping_workers_ -= is_helping ? 1 : 0;
  lock.unlock();
  return true;
}

void SampleQueue::close() {
  const std::lock_guard lock(mutex_);
  is_closed_ = true;
  cpu_work_.notify_all();
}

SampleQueue::GpuTurn SampleQueue::take_for_gpu(int count, Call::Clock::time_point deadline) {
  std::unique_lock lock(mutex_);
  const int64_t interruptions = interruptions_;
  gpu_work_.wait_until(lock, deadline, [&] {
    return (count > 0 && !for_gpu_.empty()) || interruptions_ != interruptions;
  });
  GpuTurn turn{{}, arrivals_, overflows_};
  if (count == 0 || for_gpu_.empty()) return turn;
  // A round lasts as long as its largest picture, so the oldest goes with those most like it.
  constexpr int64_t kMostCandidates = 64;
  const int64_t oldest_bytes = file_bytes_of(for_gpu_.front());
  while (std::ssize(turn.samples) < count && !for_gpu_.empty()) {
    const auto nearest = std::ranges::min_element(
        for_gpu_.begin(), for_gpu_.begin() + std::min(std::ssize(for_gpu_), kMostCandidates), {},
        [&](const Sample& sample) { return std::abs(file_bytes_of(sample) - oldest_bytes); });
    turn.samples.push_back(std::move(*nearest));
    for_gpu_.erase(nearest);
  }
  return turn;
}

void SampleQueue::interrupt_gpu() {
  const std::lock_guard lock(mutex_);
  ++interruptions_;
  gpu_work_.notify_all();
}

void SampleQueue::add_gpu_slots(int count) {
  const std::lock_guard lock(mutex_);
  gpu_slots_ += count;
  cpu_work_.notify_all();
}

bool SampleQueue::cpu_should_help() const {
  // A core takes about as long over a picture as the hardware does over three rounds of them.
  constexpr int64_t kRounds = 3;
  if (gpu_slots_ == 0) return !for_gpu_.empty();
  return std::ssize(for_gpu_) > kRounds * gpu_slots_ && helping_workers_ < most_helping_workers_;
}

}  // namespace plimsoll
