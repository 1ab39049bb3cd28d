#include "text/tokenizer/tokenizer.h"

#include "base/byte_size.h"
#include "base/error.h"
#include "checkpoint/gguf/package.h"
#include "text/tokenizer/detokenizer.h"
#include "text/tokenizer/parts.h"
#include "text/tokenizer/utf8.h"

namespace plimsoll {
namespace {

using tokenizing::MarkedView;

// Keeps every position within 32 bits, even after the text has tripled.
constexpr int64_t kMaxTextBytes = 512 * kMiB;

// What the settings take beside the tables, as a tree while loading and as steps afterwards.
constexpr int64_t kSettingsBytes = 512 * kKiB;

void check_text_size(size_t bytes) {
  if (bytes <= kMaxTextBytes) return;
  fail_input("the text has {}, and at most {} can be tokenized at once; send it in parts",
             format_byte_size(static_cast<int64_t>(bytes)), format_byte_size(kMaxTextBytes));
}

void check_memory(std::string_view use, int64_t bytes, int64_t bound_bytes, int token_count) {
  if (bytes + kSettingsBytes <= bound_bytes) return;
  fail_input(
      "it takes {} {}, but memory is planned for at most {} with {} tokens; it has far "
      "longer tokens or far more merges than is usual",
      format_byte_size(bytes + kSettingsBytes), use, format_byte_size(bound_bytes), token_count);
}

}  // namespace

Tokenizer Tokenizer::load(const std::filesystem::path& tokenizer_json) {
  // A GGUF model stands where the file's folder would.
  const std::filesystem::path folder = tokenizer_json.parent_path();
  const bool is_gguf = gguf::is_package(folder);
  try {
    auto parts =
        std::make_unique<const Parts>(is_gguf ? tokenizing::read_gguf_definition(folder)
                                              : tokenizing::read_definition(tokenizer_json));
    const int size = parts->size();
    check_memory("once loaded", parts->resident_bytes(), resident_bytes_bound(size), size);
    check_memory("to load", parts->loading_bytes(), loading_bytes_bound(size), size);
    return Tokenizer(std::move(parts));
  } catch (const Error& error) {
    fail(error.kind(), "cannot use the tokenizer {}: {}",
         (is_gguf ? folder : tokenizer_json).string(), error.what());
  }
}

// A token takes 21 bytes of tables beside its spelling and its decoded bytes, and a merge takes 20.
// This allows for 2.75 merges and 36 bytes of text a token; load() refuses a file that needs more.
int64_t Tokenizer::resident_bytes_bound(int64_t vocabulary_size) {
  return 112 * vocabulary_size + kMiB;
}

int64_t Tokenizer::loading_bytes_bound(int64_t vocabulary_size) {
  return 136 * vocabulary_size + 2 * kMiB;
}

// GrowthLimit lets n bytes become 3n. The peak is in the merging of one word of that length: the
// text and its marks (2n), the same normalized (6n), with spaces marked (twice 3n) and spelled in
// the byte alphabet (6n), the symbols (12n) and their ranks (15n). Normalizing peaks at 50n.
int64_t Tokenizer::encoding_bytes_bound(int64_t text_bytes) {
  return 50 * text_bytes + 256 * kKiB;
}

Tokenizer::Tokenizer(std::unique_ptr<const Parts> parts) : parts_(std::move(parts)) {}
Tokenizer::Tokenizer(Tokenizer&&) noexcept = default;
Tokenizer& Tokenizer::operator=(Tokenizer&&) noexcept = default;
Tokenizer::~Tokenizer() = default;

std::vector<TokenId> Tokenizer::encode(std::string_view text, bool add_special_tokens,
                                       int64_t* dropped_characters) const {
  check_text_size(text.size());
  return encode_marked(text, std::string(text.size(), 0), add_special_tokens, dropped_characters);
}

std::vector<TokenId> Tokenizer::encode(std::span<const TextSpan> spans, bool add_special_tokens,
                                       int64_t* dropped_characters) const {
  size_t bytes = 0;
  for (const TextSpan& span : spans) bytes += span.text.size();
  check_text_size(bytes);
  std::string text;
  std::string marks;
  text.reserve(bytes);
  marks.reserve(bytes);
  for (const TextSpan& span : spans) {
    text += span.text;
    marks.append(span.text.size(), span.from_caller ? tokenizing::kFromCaller : 0);
  }
  return encode_marked(text, std::move(marks), add_special_tokens, dropped_characters);
}

std::vector<TokenId> Tokenizer::encode_marked(std::string_view text, std::string marks,
                                              bool add_special_tokens,
                                              int64_t* dropped_characters) const {
  tokenizing::require_utf8(text, "the text");
  for (size_t i = 0; !text.empty() && i < tokenizing::character_at(text, 0).bytes; ++i) {
    marks[i] |= tokenizing::kFromFirstCharacter;
  }
  const Parts& parts = *parts_;
  tokenizing::TokenList tokens{tokenizing::GrowthLimit(text.size())};
  const auto push = [&](TokenId token) { tokens.push(token); };
  const auto encode_plain = [&](MarkedView plain) {
    // The model's own vocabulary may hold special tokens, which merges could reach.
    const bool from_caller = (plain.all_marks() & tokenizing::kFromCaller) != 0;
    const tokenizing::BarredTokens barred = from_caller ? &parts.special : nullptr;
    const bool starts_input = (plain.marks.front() & tokenizing::kFromFirstCharacter) != 0;
    for_each_word(parts.pre_tokenizer, plain.text, starts_input, tokens.limit,
                  [&](std::string_view word) { parts.model.encode_word(word, barred, tokens); });
  };
  const auto encode_raw = [&](MarkedView raw) {
    if (parts.normalizer.empty()) {
      parts.normalized_tokens.split(raw, encode_plain, push);
    } else {
      const tokenizing::MarkedText normalized = normalize(parts.normalizer, raw, tokens.limit);
      parts.normalized_tokens.split(normalized.view(), encode_plain, push);
    }
  };

  if (add_special_tokens) std::for_each(parts.frame.before.begin(), parts.frame.before.end(), push);
  parts.raw_tokens.split({text, marks}, encode_raw, push);
  if (add_special_tokens) std::for_each(parts.frame.after.begin(), parts.frame.after.end(), push);
  if (dropped_characters != nullptr) *dropped_characters = tokens.dropped_characters;
  tokens.ids.shrink_to_fit();
  return std::move(tokens.ids);
}

std::string Tokenizer::decode(std::span<const TokenId> tokens, bool skip_special_tokens) const {
  Detokenizer detokenizer(*this, skip_special_tokens, /*continues_text=*/false);
  std::string text;
  for (const TokenId token : tokens) detokenizer.push(token, text);
  detokenizer.finish(text);
  return text;
}

std::string_view Tokenizer::token_bytes(TokenId token) const {
  return parts_->decoding.bytes(token);
}

std::string Tokenizer::token_spelling(TokenId token) const {
  return std::string(parts_->spelling(token).value_or(""));
}

std::optional<TokenId> Tokenizer::find_token(std::string_view spelling) const {
  return parts_->find(spelling);
}

bool Tokenizer::is_special(TokenId token) const {
  return token >= 0 && token < size() && parts_->special[token];
}

int Tokenizer::size() const {
  return parts_->size();
}

int Tokenizer::longest_token_bytes() const {
  return parts_->decoding.longest_token_bytes();
}

}  // namespace plimsoll
