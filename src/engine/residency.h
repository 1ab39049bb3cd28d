#pragma once

#include <functional>
#include <memory>

#include "engine/runtime.h"
#include "plan/budget.h"
#include "runner/runner.h"

namespace plimsoll {

// All of an engine's state on its device. Sleep destroys it, and waking builds it again from the
// same plan. The checkpoint's files stay open, so it wakes even if they have been deleted.
class Residency {
 public:
  // Starts asleep. The runtime, the model and the host's claim outlive it.
  Residency(Runtime& runtime, const Model& model, std::unique_ptr<Safetensors> checkpoint,
            Budget budget, const Claim& host_claim);

  bool is_awake() const { return runner_ != nullptr; }
  // After a failure it is still asleep.
  void wake(const std::function<bool()>& is_cancelled);
  // No step may be in flight.
  void sleep();
  // Promises the engine all that it now has, for as long as it is awake.
  void keep_what_is_mapped();

  Runner& runner() { return *runner_; }
  const RunnerShape& shape() const { return budget_.shape; }
  int64_t available_bytes() const { return claim_.available_bytes(); }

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
