#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/token.h"
#include "checkpoint/config.h"

namespace plimsoll {

// Spellings by name: "eos_token" and its like.
using NamedTokens = std::map<std::string, std::string>;

// Where sampling defaults come from.
struct GenerationOptions {
  // "auto": the model's generation_config.json. "vllm": nowhere. Else a folder with such a file.
  std::string source = "auto";
  std::optional<Config> overrides;  // fields that replace that file's
};

// What a model's publisher, or the user in their place, says about generating from it.
struct GenerationDefaults {
  // Every end token that generation_config.json or config.json declares.
  std::vector<TokenId> end_tokens;
  // From tokenizer_config.json. Its eos_token also ends a reply.
  NamedTokens named_tokens;

  std::optional<float> temperature;
  std::optional<float> top_p;
  std::optional<int> top_k;
  std::optional<float> min_p;
  std::optional<float> repetition_penalty;
  // No reply is longer. Only the user's max_new_tokens sets it, never the publisher's.
  std::optional<int> max_reply_tokens;

  // `model` is config.json, and no other file has to exist.
  static GenerationDefaults read(const Config& model, const std::filesystem::path& model_folder,
                                 const std::filesystem::path& tokenizer_folder,
                                 const GenerationOptions& options);
};

}  // namespace plimsoll
