#include "engine/model_text.h"

#include <algorithm>
#include <fstream>
#include <iterator>
#include <limits>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/gguf/header.h"
#include "checkpoint/gguf/package.h"
#include "checkpoint/gguf/text_files.h"
#include "memory/host_memory.h"

namespace plimsoll {
namespace {

std::vector<TokenId> end_tokens_of(const GenerationDefaults& defaults, const Tokenizer& tokenizer,
                                   int vocabulary_size) {
  std::vector<TokenId> tokens = defaults.end_tokens;
  if (const auto named = defaults.named_tokens.find("eos_token");
      named != defaults.named_tokens.end()) {
    if (const std::optional<TokenId> token = tokenizer.find_token(named->second))
      tokens.push_back(*token);
  }
  std::erase_if(tokens, [&](TokenId token) { return token < 0 || token >= vocabulary_size; });
  std::ranges::sort(tokens);
  tokens.erase(std::ranges::unique(tokens).begin(), tokens.end());

  std::string spellings;
  for (const TokenId token : tokens) spellings += " " + tokenizer.token_spelling(token);
  if (tokens.empty()) {
    log_warning("the model declares no end token, so replies end only at max_tokens or a stop");
  } else {
    log_info("Replies end at:{}", spellings);
  }
  return tokens;
}

SamplingParams sampling_of(const GenerationDefaults& defaults, int vocabulary_size) {
  SamplingParams sampling;
  sampling.temperature = defaults.temperature.value_or(sampling.temperature);
  sampling.top_p = defaults.top_p.value_or(sampling.top_p);
  sampling.top_k = defaults.top_k.value_or(sampling.top_k);
  sampling.min_p = defaults.min_p.value_or(sampling.min_p);
  sampling.repetition_penalty = defaults.repetition_penalty.value_or(sampling.repetition_penalty);
  try {
    validate(sampling, vocabulary_size);
  } catch (const Error& error) {
    fail_input("generation_config.json or its overrides: {}", error.what());
  }
  return sampling;
}

std::filesystem::path find_tokenizer(const std::filesystem::path& model_folder,
                                     const EngineOptions& options) {
  const std::string name = options.tokenizer.value_or(options.model);
  const bool is_models = name == options.model;
  ModelSourceOptions source = options.source;
  source.revision = options.tokenizer_revision.value_or(is_models ? source.revision
                                                                  : ModelSourceOptions().revision);
  if (is_models && source.revision == options.source.revision) return model_folder;
  return fetch_tokenizer(name, source);
}

// From a glance at the file, in which each token's id is the number in a member. Other members hold
// a few numbers, which may be large, so neither the count nor the highest would do alone.
int64_t most_tokens_in(const std::filesystem::path& tokenizer_json) {
  if (const std::filesystem::path model = tokenizer_json.parent_path(); gguf::is_package(model)) {
    return gguf::Header(gguf::Package::open(model).file).count_of(gguf::kTokensKey);
  }
  constexpr int64_t kHighestId = std::numeric_limits<TokenId>::max();
  std::ifstream file(tokenizer_json, std::ios::binary);
  int64_t count = 0;
  int64_t highest = 0;
  bool is_in_string = false;
  for (std::istreambuf_iterator<char> at(file), end; at != end;) {
    const char byte = *at++;
    if (byte == '"') is_in_string = !is_in_string;
    if (byte == '\\' && at != end) ++at;
    if (byte != ':' || is_in_string) continue;
    while (at != end && *at <= ' ') ++at;
    int64_t number = -1;
    for (; at != end && *at >= '0' && *at <= '9'; ++at) {
      number = std::min(10 * std::max<int64_t>(number, 0) + (*at - '0'), kHighestId);
    }
    count += number >= 0 ? 1 : 0;
    highest = std::max(highest, number);
  }
  return std::min(count, highest + 1);
}

}  // namespace

ModelText ModelText::load(const std::filesystem::path& folder, const EngineOptions& options,
                          int vocabulary_size, const Claim& host_claim) {
  const std::filesystem::path tokenizer_folder = find_tokenizer(folder, options);
  const std::filesystem::path tokenizer_json = tokenizer_folder / "tokenizer.json";
  const int64_t most_tokens = std::max<int64_t>(vocabulary_size, most_tokens_in(tokenizer_json));
  ModelText text{
      .charge =
          host_claim.reserve(Account::kTokenizer, Tokenizer::loading_bytes_bound(most_tokens)),
      .tokenizer_folder = tokenizer_folder,
      .tokenizer = Tokenizer::load(tokenizer_json),
      .chat_template = ChatTemplate::load(tokenizer_folder, options.chat_template,
                                          options.default_chat_template_kwargs),
  };
  if (options.tokenizer && text.tokenizer.size() > vocabulary_size) {
    log_warning("--tokenizer has {} tokens and the model {}; a prompt with a later one is refused",
                text.tokenizer.size(), vocabulary_size);
  }
  if (gguf::is_package(folder)) {
    const bool has_own_template = !options.chat_template && tokenizer_folder == folder;
    gguf::TextFiles::read(folder).log_notes(has_own_template);
  }
  const GenerationDefaults defaults =
      GenerationDefaults::read(read_model_config(folder, options.source.config_overrides), folder,
                               tokenizer_folder, options.generation);
  text.max_reply_tokens = defaults.max_reply_tokens;
  if (text.max_reply_tokens) {
    log_info("Replies end after {} tokens at most, as max_new_tokens says.",
             *text.max_reply_tokens);
  }
  text.end_tokens = end_tokens_of(defaults, text.tokenizer, vocabulary_size);
  text.named_tokens = defaults.named_tokens;
  text.default_sampling = sampling_of(defaults, vocabulary_size);
  trim_heap();
  // Some tokenizers have a few more tokens than the model has rows.
  text.charge.correct(
      Tokenizer::resident_bytes_bound(std::max(vocabulary_size, text.tokenizer.size())));
  return text;
}

}  // namespace plimsoll
