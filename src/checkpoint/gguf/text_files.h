#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/config.h"

namespace plimsoll::gguf {

inline constexpr std::string_view kTokensKey = "tokenizer.ggml.tokens";
inline constexpr std::string_view kTokenKindsKey = "tokenizer.ggml.token_type";

enum class TokenKind { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

// The files beside a model's tokenizer that a package amounts to.
struct TextFiles {
  static TextFiles read(const std::filesystem::path& model_path);

  // Says where the template is from, unless the user has replaced it, and what is not used.
  void log_notes(bool is_template_used) const;

  Config tokenizer_config;                // the named tokens and the chat template
  Config generation_config;               // the end tokens and the sampling defaults
  std::string_view built_in_template;     // its family's name, if the file has none of its own
  bool has_system_prompt = false;         // Ollama's, which is part of the template
  std::vector<std::string> unused_parts;  // of Ollama's model
};

}  // namespace plimsoll::gguf
