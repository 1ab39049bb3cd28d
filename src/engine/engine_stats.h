#pragma once

#include <array>
#include <cstdint>

#include "engine/histogram.h"

namespace plimsoll {

enum class RequestEnd { kStop, kLength, kAbort, kError };

// What has become of requests. Each of a request's n choices counts as one, and the buckets are
// vLLM's, so that series from both engines can be summed.
struct RequestStats {
  static constexpr auto kFirstTokenSeconds =
      std::to_array<double>({0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75,
                             1,     2.5,   5,    7.5,  10,   20,   40,   80,  160,  640, 2560});
  static constexpr auto kTokenSeconds =
      std::to_array<double>({0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5,
                             5, 7.5, 10, 20, 40, 80});
  static constexpr auto kRequestSeconds =
      std::to_array<double>({0.3, 0.5, 0.8, 1,  1.5, 2,   2.5, 5,   10,   15,  20,
                             30,  40,  50,  60, 120, 240, 480, 960, 1920, 7680});
  static constexpr auto kTokens =
      std::to_array<double>({1,   2,   5,   10,  20,  50,  100, 200, 500, 1e3, 2e3,
                             5e3, 1e4, 2e4, 5e4, 1e5, 2e5, 5e5, 1e6, 2e6, 5e6, 1e7});
  static constexpr auto kStepTokens =
      std::to_array<double>({1, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384});
  static constexpr auto kChoices = std::to_array<double>({1, 2, 5, 10, 20});

  std::array<int64_t, 4> endings{};  // by RequestEnd
  int64_t started_prompt_tokens = 0;
  int64_t found_prompt_tokens = 0;  // those of them that the prefix cache had
  int64_t prefilled_prompt_tokens = 0;

  Histogram step_tokens{kStepTokens};
  Histogram first_token_seconds{kFirstTokenSeconds};
  Histogram inter_token_seconds{kTokenSeconds};

  // Of the choices that ended with kStop or kLength.
  Histogram total_seconds{kRequestSeconds};
  Histogram queue_seconds{kRequestSeconds};
  Histogram inference_seconds{kRequestSeconds};
  Histogram prefill_seconds{kRequestSeconds};
  Histogram decode_seconds{kRequestSeconds};
  Histogram mean_token_seconds{kTokenSeconds};
  Histogram prompt_tokens{kTokens};
  Histogram generated_tokens{kTokens};
  Histogram max_tokens{kTokens};

  // Of the requests whose choices all ended so.
  Histogram choices{kChoices};
  Histogram longest_choice_tokens{kTokens};
};

struct EngineStats {
  int running_sequences = 0;
  int waiting_sequences = 0;
  int64_t steps = 0;
  int64_t prompt_tokens = 0;
  int64_t cached_prompt_tokens = 0;
  int64_t generated_tokens = 0;
  int64_t decoded_images = 0;
  int64_t encoded_image_tokens = 0;
  int64_t preemptions = 0;
  int64_t live_cache_bytes = 0;  // in the blocks that sequences hold
  bool shares_prefixes = false;
  RequestStats requests;

  EngineStats& operator+=(const EngineStats& more);
};

}  // namespace plimsoll
