#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/token.h"

namespace plimsoll {

// Spellings by name: "eos_token" and its like.
using NamedTokens = std::map<std::string, std::string>;

// What a model's publisher says about generating from it.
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

  // Only config.json has to exist.
  static GenerationDefaults read(const std::filesystem::path& model_folder);
};

}  // namespace plimsoll
