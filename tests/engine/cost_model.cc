#include "engine/cost_model.h"

#include <algorithm>
#include <deque>

#include "base/byte_size.h"
#include "base/error.h"

namespace plimsoll::cost_model {
namespace {

constexpr int64_t kCacheBytes = 60 * kGiB;
constexpr int64_t kSlabBytes = 32 * kMiB;
constexpr int64_t kScratchBytes = kGiB;

RunnerShape llama_shape() {
  const LayerCache layer{.shape = {.heads = 32, .kv_heads = 8, .head_size = 128}};
  RunnerShape shape{.limits = {.rows = 8192, .segments = 1024, .pages = 1 << 19},
                    .cache_groups = group_caches({.caches = {32, layer}}, kSlabBytes),
                    .scratch_tiers = {{512, kScratchBytes / 16}, {8192, kScratchBytes}}};
  shape.cache_groups[0].max_slabs = kCacheBytes / kSlabBytes;
  return shape;
}

// Reading the weights or multiplying by them, the decodes' reads of the cache, and a fixed cost.
double seconds_of(const Batch& batch) {
  int64_t read_tokens = 0;
  for (const Segment& segment : batch.segments) {
    if (segment.row_count == 1) read_tokens += segment.cached_tokens;
  }
  return std::max(5e-3, 20e-6 * static_cast<double>(batch.tokens.size())) +
         44e-9 * static_cast<double>(read_tokens) + 1e-3;
}

class Loop {
 public:
  Loop(const std::vector<Call>& calls, const Settings& settings)
      : calls_(calls), outputs_(calls.size()), scheduler_(shape_, true, {}, settings.step_size) {
    if (settings.reserves) apply(scheduler_.take_all(headroom_bytes()));
  }

  Bill run() {
    for (arrive(); scheduler_.oldest(); arrive()) {
      const Step& step = scheduler_.next_step({headroom_bytes()});
      if (!step.memory.empty()) {
        apply(step);
        continue;
      }
      if (step.has_work()) launch(step.batch);
      if (!step.has_work() || scheduler_.steps_in_flight() == 2) complete();
    }
    PLIMSOLL_CHECK(arrived_ == std::ssize(calls_));
    bill_.preemptions = scheduler_.preemptions();
    return bill_;
  }

 private:
  int64_t headroom_bytes() const {
    return kCacheBytes - scheduler_.cache().pool(0).slab_count() * kSlabBytes + kScratchBytes -
           (tiers_ == 0 ? 0 : shape_.scratch_tiers[tiers_ - 1].bytes);
  }

  void apply(const Step& step) {
    tiers_ = step.memory.scratch_tiers.value_or(tiers_);
    scheduler_.record_mapping({tiers_, static_cast<int32_t>(step.memory.map.size())});
  }

  void arrive() {
    for (; arrived_ < std::ssize(calls_); ++arrived_) {
      const Call& call = calls_[arrived_];
      if (call.arrival_step > std::ssize(bill_.step_rows)) return;
      SequenceSpec spec{.id = arrived_,
                        .prompt = std::vector<TokenId>(call.prompt_tokens, arrived_ + 1),
                        .max_output_tokens = std::max(call.max_output_tokens, call.output_tokens),
                        .may_stop_early = call.max_output_tokens > 0};
      std::fill_n(spec.prompt.begin(), call.shared_tokens, 0);
      scheduler_.add(std::move(spec));
    }
  }

  void launch(const Batch& batch) {
    if (pick_counts_.empty() && !bill_.step_rows.empty()) ++bill_.idle_launches;
    pick_counts_.push_back(batch.picks.size());
    bill_.seconds += seconds_of(batch);
    bill_.step_rows.push_back(static_cast<int>(batch.tokens.size()));
    bill_.most_running = std::max(bill_.most_running, scheduler_.running_count());
  }

  void complete() {
    PLIMSOLL_CHECK(!pick_counts_.empty());
    const std::vector<PickResult> results(pick_counts_.front());
    pick_counts_.pop_front();
    for (const Outcome& outcome : scheduler_.complete_step(results)) {
      if (outcome.sample == nullptr) continue;
      ++bill_.output_tokens;
      if (++outputs_[outcome.id] == calls_[outcome.id].output_tokens) scheduler_.remove(outcome.id);
    }
  }

  const std::vector<Call>& calls_;
  std::vector<int> outputs_;
  const RunnerShape shape_ = llama_shape();
  Scheduler scheduler_;
  std::deque<size_t> pick_counts_;
  int arrived_ = 0;
  int32_t tiers_ = 0;
  Bill bill_;
};

}  // namespace

Bill run(const std::vector<Call>& calls, const Settings& settings) {
  return Loop(calls, settings).run();
}

}  // namespace plimsoll::cost_model
