#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "checkpoint/generation_defaults.h"
#include "engine/engine_options.h"
#include "engine/request.h"
#include "memory/ledger.h"
#include "text/chat/chat_template.h"
#include "text/tokenizer/tokenizer.h"

namespace plimsoll {

// All that a model's folder says about its text.
struct ModelText {
  static ModelText load(const std::filesystem::path& folder, const EngineOptions& options,
                        int vocabulary_size, const Claim& host_claim);

  Reservation charge;
  std::filesystem::path tokenizer_folder;
  Tokenizer tokenizer;
  std::optional<ChatTemplate> chat_template;
  std::vector<TokenId> end_tokens;
  NamedTokens named_tokens;
  SamplingParams default_sampling;
  std::optional<int> max_reply_tokens;
};

}  // namespace plimsoll
