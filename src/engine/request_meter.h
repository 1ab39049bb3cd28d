#pragma once

#include <chrono>
#include <optional>
#include <vector>

#include "engine/engine_stats.h"

namespace plimsoll {

struct Outcome;

struct Arrival {
  std::chrono::steady_clock::time_point time;
  int max_tokens = 0;
};

// The clock is read once a step, not once a token.
struct StepTimes {
  std::chrono::steady_clock::time_point launch;
  std::chrono::steady_clock::time_point completion;
};

// Follows one request's choices, and adds what happens to them to the stats.
class RequestMeter {
 public:
  RequestMeter(RequestStats& stats, Arrival arrival, int prompt_tokens, int choice_count)
      : stats_(stats),
        arrival_(arrival),
        prompt_tokens_(prompt_tokens),
        open_count_(choice_count),
        choices_(choice_count) {}

  void record_step(int index, const Outcome& outcome, const StepTimes& times);
  void record_finish(int index, RequestEnd end);
  // For all the choices that have not finished, if there are any.
  void record_failure(RequestEnd end);

 private:
  using TimePoint = std::chrono::steady_clock::time_point;

  struct Choice {
    std::optional<TimePoint> start;
    TimePoint first_output;
    TimePoint last_output;
    int tokens = 0;
  };

  RequestStats& stats_;
  Arrival arrival_;
  int prompt_tokens_;
  int open_count_;
  int most_tokens_ = 0;
  std::vector<Choice> choices_;
};

}  // namespace plimsoll
