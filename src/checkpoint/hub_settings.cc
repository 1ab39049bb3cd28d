#include "checkpoint/hub_settings.h"

#include <strings.h>

#include <algorithm>
#include <cstdlib>

#include "base/environment.h"
#include "base/error.h"
#include "base/files.h"
#include "base/home_folder.h"
#include "base/saved_text.h"

namespace plimsoll {
namespace {

namespace fs = std::filesystem;

bool is_on(const char* name) {
  const std::string value = environment_variable(name).value_or("");
  return std::ranges::any_of(std::initializer_list<const char*>{"1", "on", "yes", "true"},
                             [&](auto word) { return ::strcasecmp(value.c_str(), word) == 0; });
}

fs::path path_variable(const char* name, const fs::path& fallback) {
  const std::optional<std::string> value = environment_variable(name);
  return value ? fs::path(with_home_expanded(*value)) : fallback;
}

std::chrono::milliseconds seconds_variable(const char* name, double fallback_seconds) {
  constexpr double kLongestSeconds = 24 * 3600;
  double seconds = fallback_seconds;
  if (const std::optional<std::string> value = environment_variable(name)) {
    char* end = nullptr;
    seconds = std::strtod(value->c_str(), &end);
    if (*end != '\0' || !(seconds >= 0.001)) {
      fail_input("{} must be a number of seconds above 0, not '{}'", name, *value);
    }
  }
  return std::chrono::milliseconds(static_cast<int64_t>(std::min(seconds, kLongestSeconds) * 1000));
}

// The first that is offered counts.
void offer_token(const std::optional<std::string>& token, std::string source,
                 HubSettings& settings) {
  if (!token || !settings.token.empty()) return;
  settings.token = without_byte_order_mark(*token);
  std::erase_if(settings.token, [](unsigned char letter) { return letter <= ' '; });
  settings.token_source = std::move(source);
}

void find_token(const fs::path& token_file, HubSettings& settings) {
  for (const char* name : {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}) {
    offer_token(environment_variable(name), name, settings);
  }
  offer_token(try_read_file(token_file), token_file, settings);
}

}  // namespace

HubSettings HubSettings::from_environment(const std::optional<fs::path>& download_dir,
                                          const std::optional<std::string>& token) {
  HubSettings settings;
  settings.endpoint = environment_variable("HF_ENDPOINT").value_or("https://huggingface.co");
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();

  const fs::path caches = path_variable("XDG_CACHE_HOME", home_folder() / ".cache");
  const fs::path home = path_variable("HF_HOME", caches / "huggingface");
  const fs::path standard_cache =
      path_variable("HF_HUB_CACHE", path_variable("HUGGINGFACE_HUB_CACHE", home / "hub"));
  if (download_dir && download_dir->empty()) fail_input("the download folder's name is empty");
  settings.cache_folder = fs::absolute(download_dir.value_or(standard_cache));
  offer_token(token, "--hf-token", settings);
  if (!is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
    find_token(path_variable("HF_TOKEN_PATH", home / "token"), settings);
  }

  settings.offline =
      is_on(environment_variable("HF_HUB_OFFLINE") ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE");
  settings.show_progress = !is_on("HF_HUB_DISABLE_PROGRESS_BARS");
  settings.wants_modelscope = is_on("VLLM_USE_MODELSCOPE");
  settings.lookup_timeout = seconds_variable("HF_HUB_ETAG_TIMEOUT", 10);
  settings.stall_timeout = seconds_variable("HF_HUB_DOWNLOAD_TIMEOUT", 30);
  return settings;
}

}  // namespace plimsoll
