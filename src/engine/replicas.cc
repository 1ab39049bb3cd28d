#include "engine/replicas.h"

#include <algorithm>

namespace plimsoll {
namespace {

using Problem = std::optional<std::string>;

Problem first_problem(const std::deque<StepLoop>& loops, Problem (StepLoop::*ask)() const) {
  for (const StepLoop& loop : loops) {
    if (Problem problem = (loop.*ask)()) return problem;
  }
  return std::nullopt;
}

}  // namespace

Replicas::Replicas(const Ground& ground) {
  const auto count = static_cast<int>(ground.residencies.size());
  if (count > 1) {
    chooser_charge_ =
        ground.host_claim.reserve(Account::kKvCache, ReplicaChooser::bytes_for(count));
    chooser_.emplace(count, ground.options.enable_prefix_caching);
  }
  for (int index = 0; index < count; ++index) {
    loops_.emplace_back(ground.runtime, *ground.residencies[index], ground.options,
                        ground.mask_maker, ground.image_processor, ground.decoding_claims[index],
                        ground.seat);
  }
}

StepLoop& Replicas::choose(const Request& request, std::span<const PromptPiece> pieces) {
  if (!chooser_) return first();
  std::vector<ReplicaLoad> loads;
  for (const StepLoop& loop : loops_) loads.push_back(loop.load(request.sampling.n));
  return loops_[chooser_->choose(loads, request.prompt, request.cache_salt, pieces)];
}

std::future<void> Replicas::order_all(
    const std::function<void(StepLoop&, std::shared_ptr<Completion>)>& order) {
  // One that has failed would fail every order, while the others serve on.
  std::vector<StepLoop*> loops;
  for (StepLoop& loop : loops_) {
    if (loop.state() != EngineState::kFailed) loops.push_back(&loop);
  }
  if (loops.empty()) loops.push_back(&first());
  const auto gathering = std::make_shared<Gathering>(static_cast<int>(loops.size()));
  std::future<void> future = gathering->future();
  for (StepLoop* const loop : loops) order(*loop, std::make_shared<Completion>(gathering));
  return future;
}

std::future<void> Replicas::give_back() {
  return order_all(&StepLoop::give_back);
}

std::future<void> Replicas::reset_prefix_cache() {
  if (chooser_) chooser_->forget_prefixes();
  return order_all(&StepLoop::reset_prefix_cache);
}

// The liveliest's.
EngineState Replicas::state() const {
  using enum EngineState;
  for (const EngineState state : {kBusy, kIdle, kLoading, kPaused, kAsleep}) {
    if (std::ranges::count(loops_, state, &StepLoop::state) > 0) return state;
  }
  return kFailed;
}

EngineStats Replicas::stats() const {
  EngineStats total = loops_.front().stats();
  for (size_t index = 1; index < loops_.size(); ++index) total += loops_[index].stats();
  return total;
}

std::optional<std::string> Replicas::health_problem() const {
  return first_problem(loops_, &StepLoop::health_problem);
}

std::optional<std::string> Replicas::waking_problem() const {
  return first_problem(loops_, &StepLoop::waking_problem);
}

}  // namespace plimsoll
