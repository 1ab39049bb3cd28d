#pragma once

// What `plimsoll bench` times, and the least time that the hardware allows for it.

#include <string_view>
#include <vector>

#include "device/device.h"
#include "models/model_spec.h"
#include "plan/plan.h"

namespace plimsoll {

// Requests that all arrive at once.
struct Workload {
  int prompt_count = 0;
  int input_tokens = 0;
  int output_tokens = 0;
};

// A list such as "1x8/128,3000x128/128".
std::vector<Workload> parse_workloads(std::string_view text);

// What no engine can do without.
struct Work {
  double read_bytes = 0;
  double weight_flops = 0;
  double attention_flops = 0;
};

// Reading the weights once for each output position, and the matrix products.
Work work_on_weights(const Workload& workload, const Plan& plan);
// Also attention, the cache's reads, and the steps that the cache's capacity forces.
Work whole_work(const Workload& workload, const Plan& plan, const std::vector<LayerCache>& caches);

// How many times faster than the timed floats the weights' products can be.
int integer_speedup(const Plan& plan);

// The longer of the times of reading and of multiplying, as though the two overlapped perfectly.
double limit_seconds(const Work& work, const Plan& plan, const HardwareLimits& hardware);

}  // namespace plimsoll
