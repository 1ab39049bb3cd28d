#pragma once

#include <functional>
#include <vector>

#include "device/device.h"
#include "runner/runner_shape.h"
#include "runner/step.h"

namespace plimsoll {

// All of one copy of a model on its devices, as the step loop sees it. Sleep destroys that, and
// waking builds it again from the same plan. One thread uses it at a time.
class Residency {
 public:
  virtual ~Residency() = default;

  virtual const RunnerShape& shape() const = 0;

  virtual bool is_awake() const = 0;
  // After a failure it is still asleep.
  virtual void wake(const std::function<bool()>& is_cancelled) = 0;
  // The steps in flight are lost.
  virtual void sleep() = 0;

  // Throws if it has broken by itself, which `alarm` is told of at once, on another thread.
  virtual void check() const {}
  virtual void set_alarm(const std::function<void()>& /*alarm*/) {}

  // The rest are for one that is awake. Runner describes those that it has too.
  virtual int64_t available_bytes() const = 0;
  virtual MappingReport apply(const MemoryChange& change) = 0;
  virtual void launch(const Step& step) = 0;
  virtual void wait(std::vector<PickResult>& results) = 0;
  virtual void take_eagerly() = 0;
  // Promises the engine all that it now has, for as long as it is awake.
  virtual void keep_what_is_mapped() = 0;
  virtual HardwareLimits measure_limits() = 0;
};

}  // namespace plimsoll
