#include "text/tokenizer/parts.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "base/log.h"

namespace plimsoll {
namespace {

using tokenizing::AddedToken;

// As in `tokenizers`, the ids written in the file do not decide: a token keeps its id in the
// model's vocabulary or takes the next free one, and a repeated token keeps its last settings.
std::vector<AddedToken> assign_ids(std::vector<AddedToken> listed,
                                   const tokenizing::Vocabulary& vocabulary) {
  std::vector<AddedToken> tokens;
  tokens.reserve(listed.size());
  std::unordered_map<std::string_view, size_t> positions;
  TokenId next_id = vocabulary.token_count();
  int renumbered_count = 0;
  for (const AddedToken& token : listed) {
    if (token.content.empty()) continue;
    const auto [seen, is_new] = positions.emplace(token.content, tokens.size());
    if (is_new) {
      tokens.push_back({.id = vocabulary.find(token.content).value_or(next_id)});
      next_id = std::max(next_id, tokens.back().id + 1);
    }
    AddedToken& kept = tokens[seen->second];
    const TokenId id = kept.id;
    const bool special = kept.special || token.special;
    kept = token;
    kept.id = id;
    kept.special = special;
    renumbered_count += id != token.id;
    if (const auto other = vocabulary.spelling(id); other && *other != token.content) {
      fail_input("the added token '{}' would share the id {} with '{}'", token.content, id, *other);
    }
  }
  if (renumbered_count > 0) {
    log_warning(
        "{} added tokens get other ids than tokenizer.json lists, as they do in the "
        "`tokenizers` library",
        renumbered_count);
  }
  std::sort(tokens.begin(), tokens.end(), [](auto& a, auto& b) { return a.id < b.id; });
  return tokens;
}

}  // namespace

Tokenizer::Parts::Parts(tokenizing::Definition definition)
    : normalizer(std::move(definition.settings.normalizer)),
      pre_tokenizer(std::move(definition.settings.pre_tokenizer)),
      model(std::move(definition.vocabulary), tokenizing::MergeTable(std::move(definition.merges)),
            std::move(definition.settings.bpe)),
      frame(std::move(definition.settings.frame)) {
  index_added_tokens(assign_ids(std::move(definition.added_tokens), model.vocabulary()));
  for (const std::vector<TokenId>* side : {&frame.before, &frame.after}) {
    for (const TokenId id : *side) {
      if (!spelling(id)) fail_input("post_processor adds the id {}, which no token has", id);
    }
  }
  decoding = tokenizing::DecodingTable(std::move(definition.settings.decoder), size());
  for (TokenId id = 0; id < size(); ++id) decoding.add(text_to_decode(id));
  decoding.shrink_to_fit();
}

void Tokenizer::Parts::index_added_tokens(std::vector<AddedToken> tokens) {
  special.resize(std::max(model.vocabulary().size(), tokens.empty() ? 0 : tokens.back().id + 1));
  is_normalized.resize(special.size());
  added_ids.reserve(tokens.size());
  std::vector<AddedToken> raw;
  std::vector<AddedToken> normalized;
  for (AddedToken& token : tokens) {
    added.add(token.content, static_cast<int64_t>(added_ids.size()));
    added_ids.push_back(token.id);
    special[token.id] = token.special;
    is_normalized[token.id] = token.normalized;
    if (token.normalized) token.content = tokenizing::normalize(normalizer, token.content);
    (token.normalized ? normalized : raw).push_back(std::move(token));
  }
  added.build_index();
  raw_tokens = tokenizing::AddedTokenFinder(std::move(raw));
  normalized_tokens = tokenizing::AddedTokenFinder(std::move(normalized));
}

std::optional<std::string_view> Tokenizer::Parts::spelling(TokenId token) const {
  if (const auto text = model.vocabulary().spelling(token)) return text;
  const auto found = std::lower_bound(added_ids.begin(), added_ids.end(), token);
  if (found == added_ids.end() || *found != token) return std::nullopt;
  return added.spelling(static_cast<TokenId>(found - added_ids.begin()));
}

std::optional<std::string> Tokenizer::Parts::text_to_decode(TokenId token) const {
  const std::optional<std::string_view> text = spelling(token);
  if (!text) return std::nullopt;
  return is_normalized[token] ? tokenizing::normalize(normalizer, *text) : std::string(*text);
}

std::optional<TokenId> Tokenizer::Parts::find(std::string_view spelling) const {
  if (const auto position = added.find(spelling)) return added_ids[*position];
  return model.vocabulary().find(spelling);
}

int64_t Tokenizer::Parts::resident_bytes() const {
  size_t bytes = model.heap_bytes() + added.heap_bytes() + added_ids.capacity() * sizeof(TokenId) +
                 raw_tokens.heap_bytes() + normalized_tokens.heap_bytes() + special.size() / 4 +
                 decoding.heap_bytes();
  for (const tokenizing::PreTokenizerStep& step : pre_tokenizer) {
    if (const auto* split = std::get_if<tokenizing::Split>(&step)) {
      bytes += split->pattern.heap_bytes();
    }
  }
  return static_cast<int64_t>(bytes);
}

// The highest of the phases of loading. A table that grows by doubling briefly takes three times
// its final size, and the merges are copied once before they get their index.
int64_t Tokenizer::Parts::loading_bytes() const {
  const size_t resident = resident_bytes();
  const size_t vocabulary = model.vocabulary().heap_bytes();
  const size_t merges = model.heap_bytes() - vocabulary;
  const size_t finders = raw_tokens.heap_bytes() + normalized_tokens.heap_bytes();
  return static_cast<int64_t>(std::max({
      3 * vocabulary + 3 * finders,
      vocabulary + merges * 4 / 3 + 3 * finders,
      resident - decoding.heap_bytes() + 3 * finders,
      resident + 2 * decoding.heap_bytes(),
  }));
}

}  // namespace plimsoll
