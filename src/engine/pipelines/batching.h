#pragma once

#include <cstdint>
#include <vector>

namespace plimsoll {

// How calls are merged into batches, by Triton's rules.
struct Batching {
  int max_batch_size = 1;
  bool is_dynamic = false;  // otherwise each call is a batch
  std::vector<int> preferred_sizes;
  int64_t max_delay_us = 0;
  std::vector<bool> is_ragged;  // for each input: whether its shape may differ within a batch
  int max_queue_size = 0;       // in calls; 0 leaves only the service's own bound
  int64_t timeout_us = 0;       // a call that has waited this long is refused; 0: never
};

}  // namespace plimsoll
