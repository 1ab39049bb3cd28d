#pragma once

#include <chrono>
#include <optional>
#include <vector>

#include "base/tensor.h"
#include "engine/pipelines/batching.h"

namespace plimsoll {

struct WaitingCall {
  int sample_count = 0;
  std::vector<TensorShape> shapes;  // of its inputs, less the first axis
  std::chrono::steady_clock::time_point arrival;
};

struct BatchChoice {
  int call_count = 0;  // from the front; 0 if it is better to wait
  std::optional<std::chrono::steady_clock::time_point> due;  // when waiting ends
};

// Adds the calls that wait, oldest first, until the next batch is settled.
class BatchChooser {
 public:
  explicit BatchChooser(const Batching& batching) : batching_(batching) {}

  // False once no later call can change the choice. The first call must outlive the chooser.
  bool add(const WaitingCall& call);
  BatchChoice choose(std::chrono::steady_clock::time_point now) const;

 private:
  bool can_join(const WaitingCall& call) const;

  const Batching& batching_;
  const WaitingCall* first_ = nullptr;
  int call_count_ = 0;
  int sample_count_ = 0;
  int preferred_call_count_ = 0;
  bool can_grow_ = true;
};

}  // namespace plimsoll
