#pragma once

// Sets a footprint against the limits: whether it fits, and how the room that is left is shared.

#include <cstdint>

#include "plan/footprint.h"
#include "plan/plan.h"

namespace plimsoll {

// The pools, and what is in them before a runner is. With a CPU there is only the host's.
struct Surroundings {
  int64_t device_limit_bytes = 0;
  int64_t host_limit_bytes = 0;
  int64_t context_bytes = 0;
  int64_t program_bytes = 0;
  int64_t tokenizer_bytes = 0;
  int64_t tokenizer_loading_bytes = 0;  // in all, at its peak
  int64_t collectives_bytes = 0;        // in the device's pool
  int64_t tensor_list_bytes = 0;        // fit_model() sets it
  // Below 1 where models take turns: the part of the usual that is promised beyond the floor.
  double spare_share = 1;
};

// What an engine's claims are set to.
struct Budget {
  RunnerShape shape;  // with max_slabs as high as the limit allows
  int64_t device_floor_bytes = 0;
  int64_t host_floor_bytes = 0;  // with room for replies that outgrow their first charge
  int64_t pinned_bytes = 0;      // of that: weights in host memory beside a GPU
  int64_t request_floor_bytes = 0;
  int64_t request_cap_bytes = 0;
  // Promised whole, so that whether an image can be had never depends on the load.
  int64_t decoding_bytes = 0;  // for each replica
  int64_t named_images_bytes = 0;
};

struct PoolBytes {
  AccountBytes accounts{};
  int64_t total_bytes = 0;  // their sum, or more if start-up takes more
};

// Everything in the process, in the device's pool and the host's. With a CPU both are the same.
struct Needs {
  PoolBytes device;
  PoolBytes host;

  bool fit(const Surroundings& around) const {
    return device.total_bytes <= around.device_limit_bytes &&
           host.total_bytes <= around.host_limit_bytes;
  }
};

// What a model that takes turns holds of the host while it sleeps: room for the requests that wait
// for it, and with that, its lists of tensors and its images that have ids. Its tokenizer comes on
// top.
int64_t asleep_request_bytes(const ModelSpec& model);
int64_t asleep_bytes_bound(const ModelSpec& model, const FitOptions& options);

// To serve one longest request.
Needs least_needs(const Footprint& footprint, const DeviceTraits& traits,
                  const Surroundings& around);

// Shares out what the footprint leaves of the limits. A footprint that does not fit gets no more.
Budget share_out(const Footprint& footprint, const DeviceTraits& traits,
                 const Surroundings& around);

// With all of its slabs mapped.
int64_t most_cache_bytes(const RunnerShape& shape);
// Where all groups' slabs together may take `room_bytes`: what the blocks of keys and values can
// hold beside one recurrent state, and how many requests of so many tokens run at once.
int64_t most_key_value_bytes(const RunnerShape& shape, int64_t room_bytes);
int most_requests(const RunnerShape& shape, int tokens, int64_t room_bytes);

// Lowers the budget's cache to whole slabs within the limit, but not below the footprint's.
void limit_cache(const Footprint& footprint, int64_t limit_bytes, Budget& budget);

// With the cache and the requests as large as the budget lets them be.
Needs greatest_needs(const Footprint& footprint, const Budget& budget, const DeviceTraits& traits,
                     const Surroundings& around);

}  // namespace plimsoll
