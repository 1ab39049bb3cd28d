#pragma once

// A GGUF model stands where a folder would: as the path of its file, or of its manifest in
// Ollama's store.

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/config.h"

namespace plimsoll::gguf {

inline constexpr std::string_view kOllamaPrefix = "ollama:";

// Whether a model's path is such a one.
bool is_package(const std::filesystem::path& model_path);

struct Package {
  // Throws an Error that names a blob that is missing or incomplete. Nothing is ever written.
  static Package open(const std::filesystem::path& model_path);

  std::filesystem::path file;

  // From Ollama's other layers.
  std::optional<Config> parameters;
  std::optional<std::string> system_prompt;
  bool has_projector = false;
  std::vector<std::string> unused_layers;  // "template", "messages"
};

// The manifest of "[[HOST/]NAMESPACE/]NAME[:TAG]" in the user's store.
std::filesystem::path find_ollama_manifest(std::string_view name);
// The names of all that are there, in order.
std::vector<std::string> list_ollama_models();

}  // namespace plimsoll::gguf
