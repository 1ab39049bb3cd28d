#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/token.h"
#include "engine/image_file.h"
#include "image/processor.h"
#include "text/grammar/output_format.h"

namespace plimsoll {

// For a reply that may begin with reasoning, which no OutputFormat binds.
struct ReasoningMarks {
  std::string start;
  std::string end;
  bool is_open = false;  // the prompt has begun it; otherwise only the reply's first text can
};

struct SamplingParams {
  int n = 1;
  float temperature = 1;  // 0 is greedy
  float top_p = 1;
  int top_k = 0;  // 0 or -1 is off
  float min_p = 0;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  float repetition_penalty = 1;
  std::vector<std::pair<TokenId, float>> logit_bias;
  std::optional<uint64_t> seed;
  std::optional<OutputFormat> format;
  std::optional<std::vector<TokenId>> allowed_token_ids;
  std::vector<std::string> bad_words;
  std::optional<int> thinking_token_budget;  // then the reasoning's end mark is forced

  std::optional<int> max_tokens;  // by default, up to the context's end; 0 only scores the prompt
  int min_tokens = 0;
  std::vector<std::string> stop;
  std::vector<TokenId> stop_token_ids;
  bool ignore_eos = false;
  bool include_stop_str_in_output = false;
  bool skip_special_tokens = true;

  // How many of the likeliest tokens to list beside each token's own log-probability.
  std::optional<int> logprobs;
  std::optional<int> prompt_logprobs;
};

// An image as a caller gives it.
struct ImageInput {
  std::shared_ptr<const ImageFile> file;  // null: the one that was last sent with this id
  std::string id;                         // may be empty
  ImageOptions options;
  std::string place;  // where the caller put it, for errors; may be empty
};

struct Request {
  std::vector<TokenId> prompt;
  SamplingParams sampling;
  bool continues_text = false;  // the reply runs on from the prompt, so a leading space is kept
  std::string cache_salt;       // prefixes are shared only among equal salts
  std::optional<ReasoningMarks> reasoning;
  // Special tokens with these spellings stay in the text despite skip_special_tokens.
  std::vector<std::string> kept_markers;
  std::vector<ImageInput> images;  // one for each placeholder in the prompt
  std::optional<Rgb> background;   // behind what is transparent
};

// Throws kInvalidInput naming the field, its value and its range.
void validate(const SamplingParams& sampling, int vocabulary_size);

}  // namespace plimsoll
