#include "text/grammar/grammar.h"

#include <xgrammar/xgrammar.h>

#include <algorithm>
#include <array>

#include "base/refusals.h"
#include "text/grammar/format_source.h"
#include "text/grammar/token_mask.h"

namespace plimsoll {
namespace {

using Kind = OutputFormat::Kind;

std::string_view compiling(Kind kind) {
  constexpr std::array<std::string_view, 6> kTexts = {
      "compiling the JSON format", "compiling the JSON schema", "compiling the regex",
      "compiling the choices",     "compiling the grammar",     "compiling the structural tag"};
  return kTexts[static_cast<size_t>(kind)];
}

xgrammar::Grammar parse_schema(const std::string& schema, bool allows_any_whitespace) {
  return xgrammar::Grammar::FromJSONSchema(schema, allows_any_whitespace, std::nullopt,
                                           std::nullopt, /*strict_mode=*/true, kMostJsonWhitespace);
}

xgrammar::Grammar parse(const FormatSource& source, bool allows_any_whitespace,
                        const xgrammar::TokenizerInfo& tokens) {
  switch (source.language) {
    case FormatSource::Language::kJsonSchema:
      return parse_schema(source.text, allows_any_whitespace);
    case FormatSource::Language::kRegex:
      return xgrammar::Grammar::FromRegex(source.text);
    case FormatSource::Language::kEbnf:
      return xgrammar::Grammar::FromEBNF(source.text);
    case FormatSource::Language::kLark:
      return xgrammar::Grammar::FromLark(source.text, tokens);
    case FormatSource::Language::kStructuralTag:
      break;
  }
  auto result = xgrammar::Grammar::FromStructuralTag(source.text, tokens);
  if (const auto* const error = std::get_if<xgrammar::StructuralTagError>(&result)) {
    throw std::runtime_error(std::visit([](const auto& cause) { return cause.what(); }, *error));
  }
  return std::get<xgrammar::Grammar>(std::move(result));
}

// Where XGrammar cannot make an automaton of a pattern, it falls back on rules that let quotes and
// control characters into the string.
void check_pattern(const FormatSource::Pattern& pattern) {
  std::string cause = "a part of it is not supported, or it needs a character that JSON escapes";
  try {
    const std::string rules = parse_schema(pattern.schema, false).ToString();
    if (rules.find("json_string=true") != std::string::npos) return;
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    if (is_refusal(error)) throw;
    cause = error.what();
  }
  fail_input("\"pattern\" at {:.200} of the JSON schema cannot be enforced: {:.300}", pattern.place,
             cause);
}

// XGrammar lets raw control characters into strings of a bounded length, and JSON does not.
std::string without_control_characters(const std::string& rules) {
  constexpr std::string_view kLoose = R"([^\"\\\r\n])";
  constexpr std::string_view kTight = R"([^\"\\\0-\x1f])";
  std::string result;
  size_t done = 0;
  for (size_t at = 0; (at = rules.find(kLoose, done)) != std::string::npos;) {
    result.append(rules, done, at - done).append(kTight);
    done = at + kLoose.size();
  }
  return result.append(rules, done);
}

// The compiler's cache lets equal rules of one grammar share their work, but fails on the rules
// that a pattern's long repeats become.
xgrammar::CompiledGrammar compile_rules(const std::string& rules,
                                        const xgrammar::TokenizerInfo& tokens) {
  const auto compile = [&](bool uses_cache) {
    return xgrammar::GrammarCompiler(tokens, /*max_threads=*/1, uses_cache).CompileGrammar(rules);
  };
  try {
    return compile(true);
  } catch (const Error&) {
    throw;
  } catch (const std::runtime_error&) {
    return compile(false);
  }
}

// XGrammar counts the bytes of a character but takes surrogates and overlong forms, which would
// reach the reply as several U+FFFD. Each of those shows in its first two bytes.
bool is_malformed_pair(unsigned char first, unsigned char second) {
  if (second == 0xC0 || second == 0xC1 || second > 0xF4) return true;
  return (first == 0xE0 && second < 0xA0) || (first == 0xED && second > 0x9F) ||
         (first == 0xF0 && second < 0x90) || (first == 0xF4 && second > 0x8F);
}

bool is_malformed(std::string_view bytes) {
  unsigned char last = 0;
  return std::ranges::any_of(bytes, [&](unsigned char byte) {
    return is_malformed_pair(std::exchange(last, byte), byte);
  });
}

}  // namespace

struct TokenIndex::Parts {
  const Tokenizer& tokenizer;
  int vocabulary_size;
  const GrammarFunds& funds;
  GrammarLimits limits;
  Meter meter{funds};
  std::vector<TokenId> end_tokens;
  std::vector<TokenId> special_tokens;     // but for end tokens
  std::vector<TokenId> continuing_tokens;  // they begin inside a character
  std::optional<TokenId> tilde;
  std::optional<TokenId> newline;
  xgrammar::TokenizerInfo tokens{xgrammar::NullObj{}};
};

TokenIndex::TokenIndex(const Tokenizer& tokenizer, int vocabulary_size,
                       std::span<const TokenId> end_tokens, const GrammarFunds& funds,
                       const GrammarLimits& limits, const std::atomic<bool>& is_cancelled)
    : parts_(new Parts{tokenizer, vocabulary_size, funds, limits}) {
  Parts& parts = *parts_;
  // Its cost is the model's, so the limits for requests do not apply.
  constexpr WorkLimits kGenerous{4 * kGiB, 3600};
  parts.meter.run("indexing the vocabulary", kGenerous, is_cancelled, [&] {
    const int count = std::min(vocabulary_size, tokenizer.size());
    int64_t spelling_bytes = 0;
    for (TokenId token = 0; token < count; ++token) {
      const auto bytes = std::ssize(tokenizer.token_bytes(token));
      constexpr int64_t kStringBytes = sizeof(std::string);
      spelling_bytes += kStringBytes + (bytes < kStringBytes / 2 ? 0 : kStringBytes + bytes);
    }
    parts.meter.take(spelling_bytes);
    parts.end_tokens.assign(end_tokens.begin(), end_tokens.end());
    std::vector<std::string> spellings(count);
    for (TokenId token = 0; token < count; ++token) {
      // XGrammar never allows a token without text.
      if (std::ranges::find(end_tokens, token) != end_tokens.end()) continue;
      if (is_malformed(tokenizer.token_bytes(token))) continue;
      spellings[token] = tokenizer.token_bytes(token);
      if ((spellings[token][0] & 0xC0) == 0x80) {
        parts.meter.take(2 * sizeof(TokenId));
        parts.continuing_tokens.push_back(token);
      }
      if (spellings[token] == "~") parts.tilde = token;
      if (spellings[token] == "\n") parts.newline = token;
      if (tokenizer.is_special(token)) {
        parts.meter.take(2 * sizeof(TokenId));
        parts.special_tokens.push_back(token);
      }
    }
    parts.tokens = xgrammar::TokenizerInfo(spellings, xgrammar::VocabType::RAW, vocabulary_size,
                                           std::vector<int32_t>());
    parts.meter.give_back(spelling_bytes);
  });
  parts.meter.settle();
}

TokenIndex::~TokenIndex() = default;

struct Grammar::Parts {
  std::shared_ptr<const TokenIndex> index_owner;
  const TokenIndex::Parts& index = *index_owner->parts_;
  Meter meter{index.funds};
  bool can_name_tokens = false;
  std::vector<TokenId> markers;  // the special tokens that the source spells out
  xgrammar::CompiledGrammar compiled{xgrammar::NullObj{}};
};

Grammar::Grammar(std::shared_ptr<const TokenIndex> index, const OutputFormat& format,
                 const std::atomic<bool>& is_cancelled)
    : parts_(new Parts{std::move(index)}) {
  Parts& parts = *parts_;
  Meter& meter = parts.meter;
  const auto compile = [&] {
    const FormatSource source = source_of(format, meter);
    for (const FormatSource::Pattern& pattern : source.patterns) check_pattern(pattern);
    parts.can_name_tokens = format.kind == Kind::kGrammar || format.kind == Kind::kStructuralTag;
    if (parts.can_name_tokens) {
      for (const TokenId token : parts.index.special_tokens) {
        meter.check();
        if (source.text.find(parts.index.tokenizer.token_bytes(token)) != std::string::npos) {
          meter.take(2 * sizeof(TokenId));
          parts.markers.push_back(token);
        }
      }
    }
    const std::string rules =
        parse(source, format.allows_any_whitespace, parts.index.tokens).ToString();
    const int64_t copy_bytes = 3 * std::ssize(rules);  // a stream made it, and it is copied
    meter.take(copy_bytes);
    parts.compiled = compile_rules(source.has_schemas ? without_control_characters(rules) : rules,
                                   parts.index.tokens);
    meter.give_back(copy_bytes + source.taken_bytes);
  };
  try {
    meter.run(compiling(format.kind), parts.index.limits.compiling, is_cancelled, compile);
  } catch (const Error&) {
    meter.settle();  // the heap still holds what the work has freed
    throw;
  }
  meter.settle();
}

Grammar::~Grammar() = default;

int64_t Grammar::charged_bytes() const {
  return parts_->meter.charged_bytes();
}

struct Matcher::Parts {
  void run(const std::function<void()>& work) {
    meter.run("following the format", grammar.index.limits.matching, is_cancelled, work);
  }

  // To XGrammar a special token is its text, which any string or wildcard would take. So one is
  // allowed only where the grammar asks for it, or in free text if the grammar names it.
  void bar_special_tokens(std::span<uint32_t> mask) const {
    const TokenIndex::Parts& index = grammar.index;
    const auto allows = [&](std::optional<TokenId> token) {
      return token && mask_allows(mask.data(), *token);
    };
    if (grammar.can_name_tokens && index.tilde && !allows(index.tilde)) return;
    const bool is_free_text = allows(index.newline);  // unlike the inside of a JSON string
    for (const TokenId token : index.special_tokens) {
      if (!is_free_text || !std::ranges::binary_search(grammar.markers, token)) {
        bar_token(mask, token);
      }
    }
  }

  void bar_malformed_characters(std::span<uint32_t> mask) const {
    if (last_byte < 0xE0) return;
    for (const TokenId token : grammar.index.continuing_tokens) {
      if (is_malformed_pair(last_byte, grammar.index.tokenizer.token_bytes(token).front())) {
        bar_token(mask, token);
      }
    }
  }

  const Grammar::Parts& grammar;
  const std::atomic<bool>& is_cancelled;
  Meter meter{grammar.index.funds};
  xgrammar::GrammarMatcher matcher{xgrammar::NullObj{}};
  unsigned char last_byte = 0;
};

Matcher::Matcher(const Grammar& grammar, const std::atomic<bool>& is_cancelled)
    : parts_(new Parts{*grammar.parts_, is_cancelled}) {
  parts_->run([&] { parts_->matcher = xgrammar::GrammarMatcher(parts_->grammar.compiled); });
}

Matcher::~Matcher() = default;

bool Matcher::accept(TokenId token) {
  const std::vector<std::string>& spellings = parts_->grammar.index.tokens.GetDecodedVocab();
  if (token >= std::ssize(spellings) || spellings[token].empty()) return false;
  bool is_accepted = false;
  parts_->run([&] { is_accepted = parts_->matcher.AcceptToken(token); });
  if (is_accepted) parts_->last_byte = spellings[token].back();
  return is_accepted;
}

bool Matcher::fill(std::span<uint32_t> mask) {
  int64_t words = std::ssize(mask);
  DLTensor tensor{.data = mask.data(),
                  .device = {kDLCPU, 0},
                  .ndim = 1,
                  .dtype = xgrammar::GetBitmaskDLType(),
                  .shape = &words};
  parts_->run([&] { parts_->matcher.FillNextTokenBitmask(&tensor); });
  bar_padding(mask, parts_->grammar.index.vocabulary_size);
  parts_->bar_special_tokens(mask);
  parts_->bar_malformed_characters(mask);
  return parts_->matcher.IsCompleted();
}

}  // namespace plimsoll
