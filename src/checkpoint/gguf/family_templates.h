#pragma once

// Chat templates for files that have none in Jinja, as many of Ollama's do.

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "checkpoint/gguf/header.h"

namespace plimsoll::gguf {

// The tokens by which a family is known.
inline constexpr auto kFamilyMarks =
    std::to_array<std::string_view>({"<|im_start|>", "<|start_header_id|>", "[INST]"});

struct FamilyTemplate {
  std::string_view name;
  std::string source;
};

// `has_mark` says whether the vocabulary has one of those as an added token.
std::optional<FamilyTemplate> family_template(
    const Header& header, const std::function<bool(std::string_view)>& has_mark);

}  // namespace plimsoll::gguf
