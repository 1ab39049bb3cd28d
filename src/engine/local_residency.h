#pragma once

#include <functional>
#include <memory>

#include "engine/residency.h"
#include "engine/runtime.h"
#include "plan/budget.h"
#include "runner/runner.h"

namespace plimsoll {

// A model on this process's device. The checkpoint's files stay open, so it wakes even if they have
// been deleted.
class LocalResidency final : public Residency {
 public:
  // Starts asleep. The runtime, the model and the host's claim outlive it.
  LocalResidency(Runtime& runtime, const Model& model, std::unique_ptr<Safetensors> checkpoint,
                 Budget budget, const Claim& host_claim);

  Claim& claim() { return claim_; }

  const RunnerShape& shape() const override { return budget_.shape; }
  bool is_awake() const override { return runner_ != nullptr; }
  void wake(const std::function<bool()>& is_cancelled) override;
  void sleep() override;

  int64_t available_bytes() const override { return claim_.available_bytes(); }
  MappingReport apply(const MemoryChange& change) override { return runner_->apply(change); }
  void launch(const Step& step) override { runner_->launch(step); }
  void wait(std::vector<PickResult>& results) override { runner_->wait(results); }
  bool has_finished_step() { return runner_->has_finished_step(); }
  void take_eagerly() override { runner_->take_eagerly(); }
  void keep_what_is_mapped() override;
  HardwareLimits measure_limits() override { return runner_->measure_limits(); }

 private:
  // Troubles the neighbours only if the floor is not free, and throws if it still is not.
  void make_room() const;
  void build(const std::function<bool()>& is_cancelled);

  Runtime& runtime_;
  const Model& model_;
  const std::unique_ptr<Safetensors> checkpoint_;
  const Budget budget_;
  const Claim& host_claim_;
  Claim claim_;
  bool has_woken_before_ = false;
  std::shared_ptr<Device> device_;
  std::unique_ptr<Runner> runner_;
};

}  // namespace plimsoll
