#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/split.h"
#include "memory/ledger.h"

namespace plimsoll {

struct PlanLine {
  Account account{};
  int64_t floor_bytes = 0;
  int64_t peak_bytes = 0;
};

// The floor is what one longest request needs with the smallest step. The peak is the most that
// any traffic can take. Either can exceed the sum of the lines, where start-up needs more.
struct PoolPlan {
  std::string name;  // "the CPU", "GPU 0 (...)", "the host"
  int64_t limit_bytes = 0;
  int64_t floor_bytes = 0;
  int64_t peak_bytes = 0;
  std::vector<PlanLine> lines;
};

struct RankPlan {
  int replica = 0;
  Shard shard;
  int first_layer = 0;
  int end_layer = 0;
  int64_t weights_bytes = 0;  // on the device
  PoolPlan device;
  std::optional<PoolPlan> host;
};

// How a model is held, and what it can then serve. With ranks, bytes are those of the fullest
// device, and requests and tokens those of all replicas together.
struct PlanSummary {
  bool fits = false;
  std::optional<std::string> quantization;  // the checkpoint's method, or the precision at load
  std::string activation_dtype;
  std::string kv_cache_dtype;
  int max_model_len = 0;
  int concurrent_longest_requests = 0;
  int64_t floor_bytes = 0;         // on the device
  int64_t weights_bytes = 0;       // on the device
  int64_t host_weights_bytes = 0;  // in host memory beside a GPU
  int64_t host_layer_bytes = 0;    // those of them that steps multiply by

  bool operator==(const PlanSummary&) const = default;

  bool fits_with_formats_of(const PlanSummary& other) const {
    return fits && quantization == other.quantization && kv_cache_dtype == other.kv_cache_dtype;
  }
};

// What fitting comes to with one way of using some GPUs.
struct SplitSummary : PlanSummary {
  Split split;
  std::string misfit;  // why it does not divide the model, in which case there are no figures
};

// What a model will need, and what was decided to make it fit.
struct Plan : PlanSummary {
  std::string model;
  std::string architecture;
  std::string refusal;  // when it does not fit: the cause, the figures and the next step

  PoolPlan device;               // the pool of the device that computes
  std::optional<PoolPlan> host;  // the resident set beside a GPU

  Split split;
  std::vector<RankPlan> ranks;  // replica by replica; none if the model runs in one process
  std::optional<PoolPlan> leader;
  std::vector<SplitSummary> splits;  // for --gpus, the best first

  int64_t kv_bytes_per_token = 0;
  int max_num_batched_tokens = 0;
  int max_num_seqs = 0;
  int64_t kv_capacity_tokens = 0;
  int max_image_tokens = 0;  // a larger image is scaled down; 0 if the model takes none

  // With each precision of the weights and of the cache, and all else fitted.
  std::vector<PlanSummary> alternatives;

  // For setting speeds beside the hardware's limits. Only a token's own experts count.
  int64_t bytes_read_per_step = 0;  // the weights, less an embedding table that is only indexed
  int64_t layer_parameters = 0;     // multiplied for every token
  int64_t head_parameters = 0;      // multiplied for every sampled token

  // Sentences.
  std::vector<std::string> decisions;
  std::vector<std::string> compromises;  // the decisions that cost quality, context or much speed
  std::vector<std::string> assumptions;
  std::vector<std::string> warnings;
};

}  // namespace plimsoll
