#include "checkpoint/generation_defaults.h"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/spelling.h"
#include "checkpoint/file.h"
#include "checkpoint/gguf/package.h"
#include "checkpoint/gguf/text_files.h"

namespace plimsoll {
namespace {

std::optional<Config> read_if_present(const std::filesystem::path& path) {
  if (gguf::is_package(path.parent_path())) {
    const gguf::TextFiles files = gguf::TextFiles::read(path.parent_path());
    if (path.filename() == "tokenizer_config.json") return files.tokenizer_config;
    if (path.filename() == "generation_config.json") return files.generation_config;
  }
  return is_file(path) ? std::optional(Config::read(path)) : std::nullopt;
}

void add_end_tokens(const std::optional<Config>& config, std::vector<TokenId>& tokens) {
  constexpr size_t kMostEndTokens = 1024;
  if (!config) return;
  const auto ids = config->get_or<std::vector<int64_t>>("eos_token_id", {});
  if (ids.size() > kMostEndTokens) {
    config->reject("eos_token_id",
                   fmt::format("lists {} tokens, more than {}", ids.size(), kMostEndTokens));
  }
  for (const int64_t id : ids) {
    if (id < 0 || !std::in_range<TokenId>(id)) {
      config->reject("eos_token_id", fmt::format("holds {}, which is not a token id", id));
    }
    if (std::ranges::find(tokens, id) == tokens.end()) tokens.push_back(static_cast<TokenId>(id));
  }
}

// Older files spell a token as an object with its text under "content".
NamedTokens read_named_tokens(const std::filesystem::path& folder) {
  NamedTokens tokens;
  for (const std::string_view file : {"tokenizer_config.json", "special_tokens_map.json"}) {
    const std::optional<Config> config = read_if_present(folder / file);
    for (const char* const name : {"bos_token", "eos_token", "pad_token", "unk_token"}) {
      if (!config || !config->has(name)) continue;
      tokens.emplace(name, config->has_section(name)
                               ? config->section(name)->get<std::string>("content")
                               : config->get<std::string>(name));
    }
  }
  return tokens;
}

void read_between(const Config& config, std::string_view key, double lowest, double highest,
                  std::optional<float>& target) {
  const std::optional<double> value = config.find<double>(key);
  if (!value) return;
  if (*value < lowest || *value > highest) {
    config.reject(key, fmt::format("must be from {} to {}, not {}", lowest, highest, *value));
  }
  target = static_cast<float>(*value);
}

// Leaves alone what `config` does not set.
void read_sampling(const Config& config, GenerationDefaults& defaults) {
  read_between(config, "temperature", 0, 1000, defaults.temperature);
  read_between(config, "top_p", 0, 1, defaults.top_p);
  read_between(config, "min_p", 0, 1, defaults.min_p);
  read_between(config, "repetition_penalty", 0.001, 1000, defaults.repetition_penalty);
  if (const std::optional<int64_t> top_k = config.find<int64_t>("top_k")) {
    defaults.top_k = static_cast<int>(std::min<int64_t>(*top_k, std::numeric_limits<int>::max()));
    if (*top_k <= 0) defaults.top_k.reset();  // both 0 and -1 are in use for "no limit"
  }
}

void read_users_choices(const Config& config, GenerationDefaults& defaults) {
  read_sampling(config, defaults);
  add_end_tokens(config, defaults.end_tokens);
  if (config.has("max_new_tokens")) defaults.max_reply_tokens = config.get_count("max_new_tokens");
}

void check_override_keys(const Config& overrides) {
  constexpr std::array<std::string_view, 7> kKeys = {
      "temperature",        "top_p",          "top_k",       "min_p",
      "repetition_penalty", "max_new_tokens", "eos_token_id"};
  for (const std::string& key : overrides.keys()) {
    if (std::ranges::count(kKeys, key) > 0) continue;
    const std::optional<std::string_view> meant =
        key == "max_tokens" ? "max_new_tokens" : near_miss(key, kKeys);
    log_warning("--override-generation-config: {} has no effect; {}", key,
                meant ? fmt::format("did you mean {}?", *meant) : "set it in each request");
  }
}

}  // namespace

GenerationDefaults GenerationDefaults::read(const Config& model,
                                            const std::filesystem::path& model_folder,
                                            const std::filesystem::path& tokenizer_folder,
                                            const GenerationOptions& options) {
  const std::optional<Config> generation = read_if_present(model_folder / "generation_config.json");

  GenerationDefaults defaults;
  add_end_tokens(generation, defaults.end_tokens);
  add_end_tokens(model, defaults.end_tokens);
  add_end_tokens(model.section("text_config"), defaults.end_tokens);
  defaults.named_tokens = read_named_tokens(tokenizer_folder);

  if (options.source == "auto") {
    if (generation) read_sampling(*generation, defaults);
  } else if (options.source != "vllm") {
    const std::optional<Config> chosen =
        read_if_present(std::filesystem::path(options.source) / "generation_config.json");
    if (!chosen) {
      fail_input(
          "--generation-config is {}, but it must be auto, vllm, or a folder that holds a "
          "generation_config.json",
          options.source);
    }
    read_users_choices(*chosen, defaults);
  }
  if (options.overrides) {
    check_override_keys(*options.overrides);
    read_users_choices(*options.overrides, defaults);
  }
  return defaults;
}

}  // namespace plimsoll
