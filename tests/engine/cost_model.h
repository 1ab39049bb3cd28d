#pragma once

// Drives the real scheduler as the step loop does, and prices its steps like an 8B model's on an
// H100.

#include <vector>

#include "engine/scheduler.h"

namespace plimsoll::cost_model {

struct Call {
  int prompt_tokens = 0;
  int output_tokens = 0;
  int max_output_tokens = 0;  // 0: the reply is known to have output_tokens
  int shared_tokens = 0;      // at the prompt's start, and the same in every call
  int arrival_step = 0;
};

struct Settings {
  bool reserves = false;
  StepSize step_size = StepSize::kAdaptive;
};

struct Bill {
  double seconds = 0;
  int64_t output_tokens = 0;
  std::vector<int> step_rows;
  int64_t preemptions = 0;
  int idle_launches = 0;  // steps after the first that found the device with nothing to do
  int most_running = 0;

  double tokens_per_second() const { return static_cast<double>(output_tokens) / seconds; }
};

// The calls are in order of arrival.
Bill run(const std::vector<Call>& calls, const Settings& settings = {});

}  // namespace plimsoll::cost_model
