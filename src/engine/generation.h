#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "device/batch.h"
#include "image/pixels.h"

namespace plimsoll {

// Log-probabilities of consecutive tokens, flat so that long runs stay small.
struct Logprobs {
  int top_count = 0;
  std::vector<float> values;      // one a token
  std::vector<int32_t> ranks;     // one a token, from 1
  std::vector<TokenLogprob> top;  // top_count a token, likeliest first
};

enum class FinishReason { kStop, kLength };

// What one of a request's n choices has produced since it was last taken.
struct ChoiceOutput {
  int index = 0;
  std::vector<TokenId> tokens;  // an end token is among them, but not in the text
  std::string text;             // whole UTF-8, less what may still become a stop string
  Logprobs logprobs;
  std::optional<FinishReason> finish_reason;
  std::optional<std::string> stop_string;
  std::optional<TokenId> stop_token;  // one of stop_token_ids
};

struct GenerationOutput {
  // For prompt tokens 1 and later. It comes once, whole, no later than any choice's output.
  std::optional<Logprobs> prompt_logprobs;
  std::vector<ChoiceOutput> choices;  // only those with news, by rising index
  int cached_prompt_tokens = 0;
  bool finished = false;       // nothing follows
  std::optional<Error> error;  // why it finished early
};

// What became of one of a request's images.
struct ImageReport {
  ImageSize original;
  ImageSize scaled;
  int tokens = 0;
  int unscaled_tokens = 0;  // as the model's own processor would have made it

  bool was_scaled_down() const { return tokens < unscaled_tokens; }
};

// "image 1 was scaled down from 4000 x 3000 to ...". Empty if none was.
std::string describe_scaling(std::span<const ImageReport> images);

struct GenerationState;

// A request in the engine. Destroying this cancels it. Until then it holds a charge for one copy
// of its prompt and of all that it produces, so a caller may gather the outputs uncharged. It
// may outlive the engine.
class Generation {
 public:
  explicit Generation(std::shared_ptr<GenerationState> state);
  Generation(Generation&&) noexcept;
  Generation& operator=(Generation&&) = delete;
  ~Generation();

  // With the tokens of its images.
  const std::vector<TokenId>& prompt() const;
  const std::vector<ImageReport>& images() const;

  // What has arrived, possibly nothing.
  GenerationOutput take();
  // The same, after waiting up to `timeout_seconds` for something to arrive.
  GenerationOutput wait(double timeout_seconds);

 private:
  std::shared_ptr<GenerationState> state_;
};

}  // namespace plimsoll
