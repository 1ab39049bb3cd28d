#pragma once

#include <cstdint>
#include <optional>

namespace plimsoll {

// The settings that decide a plan. What is set here is never changed to make a model fit.
struct FitOptions {
  bool adapt = true;  // --fit auto; off refuses a model that would need a shorter context
  std::optional<int> max_model_len;
  std::optional<int> max_num_batched_tokens;
  std::optional<int> max_num_seqs;
  std::optional<int64_t> kv_slab_bytes;
  std::optional<int64_t> kv_cache_limit_bytes;  // beside the pools' limits, which hold too
  bool enforce_eager = false;                   // no graphs
};

}  // namespace plimsoll
