#include "checkpoint/generation_defaults.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/error.h"
#include "checkpoint/config.h"
#include "checkpoint/file.h"

namespace plimsoll {
namespace {

std::optional<Config> read_if_present(const std::filesystem::path& path) {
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

std::optional<float> find_between(const Config& config, std::string_view key, double lowest,
                                  double highest) {
  const std::optional<double> value = config.find<double>(key);
  if (!value) return std::nullopt;
  if (*value < lowest || *value > highest) {
    config.reject(key, fmt::format("must be from {} to {}, not {}", lowest, highest, *value));
  }
  return static_cast<float>(*value);
}

}  // namespace

GenerationDefaults GenerationDefaults::read(const std::filesystem::path& model_folder) {
  const Config model = Config::read(model_folder / "config.json");
  const std::optional<Config> generation = read_if_present(model_folder / "generation_config.json");

  GenerationDefaults defaults;
  add_end_tokens(generation, defaults.end_tokens);
  add_end_tokens(model, defaults.end_tokens);
  add_end_tokens(model.section("text_config"), defaults.end_tokens);
  defaults.named_tokens = read_named_tokens(model_folder);
  if (!generation) return defaults;

  defaults.temperature = find_between(*generation, "temperature", 0, 1000);
  defaults.top_p = find_between(*generation, "top_p", 0, 1);
  defaults.min_p = find_between(*generation, "min_p", 0, 1);
  defaults.repetition_penalty = find_between(*generation, "repetition_penalty", 0.001, 1000);
  // Both 0 and -1 are in use for "no limit".
  if (const auto top_k = generation->get_or<int64_t>("top_k", 0); top_k > 0) {
    defaults.top_k = static_cast<int>(std::min<int64_t>(top_k, std::numeric_limits<int>::max()));
  }
  return defaults;
}

}  // namespace plimsoll
