#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>

namespace plimsoll {

// The environment variables of huggingface_hub, with the meanings that it gives them.
struct HubSettings {
  std::string endpoint;  // with no slash at the end
  std::filesystem::path cache_folder;
  std::string token;         // empty if there is none
  std::string token_source;  // the variable or file, for errors
  bool offline = false;
  bool show_progress = true;
  bool wants_modelscope = false;  // vLLM's variable, for a hub where an id can be another model
  std::chrono::milliseconds lookup_timeout{};
  std::chrono::milliseconds stall_timeout{};

  // The arguments, where given, take the place of their variables.
  static HubSettings from_environment(const std::optional<std::filesystem::path>& download_dir,
                                      const std::optional<std::string>& token);
};

}  // namespace plimsoll
