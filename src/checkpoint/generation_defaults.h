#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/token.h"

namespace plimsoll {

// What a model's publisher says about generating from it.
struct GenerationDefaults {
  // Every end token that generation_config.json or config.json declares.
  std::vector<TokenId> end_tokens;
  // tokenizer_config.json's eos_token, which also ends a reply.
  std::optional<std::string> end_token_spelling;

  std::optional<float> temperature;
  std::optional<float> top_p;
  std::optional<int> top_k;
  std::optional<float> min_p;
  std::optional<float> repetition_penalty;

  // Only config.json has to exist.
  static GenerationDefaults read(const std::filesystem::path& model_folder);
};

}  // namespace plimsoll
