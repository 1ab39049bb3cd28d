#include "engine/token_rules.h"

#include <algorithm>

#include "text/grammar/token_mask.h"

namespace plimsoll {
namespace {

constexpr std::string_view kWhitespace = " \t\r\n";

// Tokens that give exactly this text. Encoding it could add a space in front.
std::vector<TokenId> spell(std::string_view mark, const MaskVocabulary& vocabulary) {
  const Tokenizer& tokenizer = vocabulary.tokenizer;
  const std::optional<TokenId> whole = tokenizer.find_token(mark);
  if (whole && *whole < vocabulary.size && tokenizer.token_bytes(*whole) == mark) return {*whole};
  std::vector<TokenId> tokens;
  for (std::string_view rest = mark; !rest.empty();) {
    size_t longest = 0;
    TokenId best = 0;
    for (TokenId token = 0; token < vocabulary.size; ++token) {
      const std::string_view bytes = tokenizer.token_bytes(token);
      if (bytes.size() > longest && rest.starts_with(bytes)) {
        longest = bytes.size();
        best = token;
      }
    }
    if (longest == 0) fail_input("the model has no tokens for the reasoning mark {}", mark);
    tokens.push_back(best);
    rest.remove_prefix(longest);
  }
  return tokens;
}

}  // namespace

bool needs_masks(const SamplingParams& sampling) {
  return sampling.format || sampling.allowed_token_ids || !sampling.bad_words.empty() ||
         sampling.thinking_token_budget;
}

TokenRules::TokenRules(const Request& ruled_request, const MaskVocabulary& model_vocabulary,
                       std::shared_ptr<const Grammar> format_grammar, const GrammarFunds& funds)
    : charge(funds.open()),
      request(ruled_request),
      vocabulary(model_vocabulary),
      grammar(std::move(format_grammar)) {
  const SamplingParams& sampling = request.sampling;
  int64_t bytes = kKiB;
  if (sampling.allowed_token_ids) bytes += mask_words(vocabulary.size) * int64_t{sizeof(uint32_t)};
  int64_t longest_word_bytes = 0;
  for (const std::string& word : sampling.bad_words) {
    bytes += 256 + 16 * std::ssize(word);  // two spellings, in vectors that may have doubled
    longest_word_bytes = std::max<int64_t>(longest_word_bytes, std::ssize(word) + 1);
  }
  funds.grow(
      charge,
      bytes + (longest_word_bytes > 0 ? Tokenizer::encoding_bytes_bound(longest_word_bytes) : 0));

  if (sampling.allowed_token_ids) {
    allowed.resize(mask_words(vocabulary.size));
    for (const TokenId token : *sampling.allowed_token_ids) allow_token(allowed, token);
  }
  for (const std::string& word : sampling.bad_words) {
    // A word has other tokens after a space than at the start of a line.
    const std::string bare = word.substr(std::min(word.find_first_not_of(' '), word.size() - 1));
    for (const std::string& spelling : {bare, " " + bare}) {
      std::vector<TokenId> tokens = vocabulary.tokenizer.encode(spelling, false);
      if (tokens.empty() || tokens.back() >= vocabulary.size) continue;
      longest_bad_word = std::max(longest_bad_word, tokens.size());
      bad_words.push_back(std::move(tokens));
    }
  }
  PLIMSOLL_CHECK(charge.try_resize(bytes));
  if (request.reasoning && (grammar || sampling.thinking_token_budget)) {
    reasoning_start = spell(request.reasoning->start, vocabulary);
    reasoning_end = spell(request.reasoning->end, vocabulary);
  }
}

ReplyGuide::ReplyGuide(const TokenRules& rules, const std::atomic<bool>& is_cancelled)
    : rules_(rules),
      sampling_(rules.request.sampling),
      is_cancelled_(is_cancelled),
      phase_(rules.reasoning_end.empty()        ? Phase::kAnswer
             : rules.request.reasoning->is_open ? Phase::kReasoning
                                                : Phase::kUndecided) {}

void ReplyGuide::accept(TokenId token) {
  ++token_count_;
  last_tokens_.push_back(token);
  if (last_tokens_.size() >= rules_.longest_bad_word) last_tokens_.erase(last_tokens_.begin());
  if (phase_ == Phase::kReasoning) {
    read_reasoning(token);
    return;
  }
  if (rules_.grammar && !has_left_format_) has_left_format_ = !matcher().accept(token);
  if (phase_ == Phase::kUndecided) read_opening(token);
  if (phase_ == Phase::kAnswer && has_left_format_) {
    fail(ErrorKind::kInternal, "the format has refused token {}, which its mask allowed", token);
  }
}

void ReplyGuide::read_opening(TokenId token) {
  const std::string& start = rules_.request.reasoning->start;
  const std::vector<TokenId>& spelling = rules_.reasoning_start;
  mark_text_ += rules_.vocabulary.tokenizer.token_bytes(token);
  mark_text_.erase(0, mark_text_.find_first_not_of(kWhitespace));
  // Whitespace may come first. A mark that is begun in other tokens is not helped along.
  if (!mark_text_.empty()) {
    const bool is_next = mark_tokens_ < spelling.size() && spelling[mark_tokens_] == token;
    mark_tokens_ = is_next ? mark_tokens_ + 1 : spelling.size();
  }
  if (mark_text_.starts_with(start)) {
    phase_ = Phase::kReasoning;
    mark_text_.erase(0, start.size());
    mark_tokens_ = 0;
    matcher_.reset();
    has_left_format_ = false;
  } else if (!start.starts_with(mark_text_)) {
    phase_ = Phase::kAnswer;
  }
}

void ReplyGuide::read_reasoning(TokenId token) {
  const std::string& end = rules_.request.reasoning->end;
  if (must_end_reasoning()) ++mark_tokens_;
  ++reasoning_tokens_;
  mark_text_ += rules_.vocabulary.tokenizer.token_bytes(token);
  if (mark_text_.find(end) != std::string::npos) phase_ = Phase::kAnswer;
  while (!end.starts_with(mark_text_)) mark_text_.erase(0, 1);
}

bool ReplyGuide::must_end_reasoning() const {
  return sampling_.thinking_token_budget && reasoning_tokens_ >= *sampling_.thinking_token_budget;
}

Matcher& ReplyGuide::matcher() {
  if (!matcher_) matcher_.emplace(*rules_.grammar, is_cancelled_);
  return *matcher_;
}

MaskMeaning ReplyGuide::fill(std::span<uint32_t> mask) {
  std::ranges::fill(mask, 0);
  if (phase_ == Phase::kReasoning && must_end_reasoning()) {
    allow_token(mask, rules_.reasoning_end[mark_tokens_]);
    return {};
  }
  MaskMeaning meaning;
  if (rules_.grammar && phase_ != Phase::kReasoning) {
    meaning.is_in_format = true;
    meaning.ends_reply = !has_left_format_ && fill_from_format(mask);
  } else {
    std::ranges::fill(mask, ~uint32_t{0});
    bar_padding(mask, rules_.vocabulary.size);
    narrow(mask);
    if (rules_.grammar) {
      // A reply that ended here would have nothing in its format.
      for (const TokenId token : rules_.vocabulary.end_tokens) bar_token(mask, token);
      bar_overruns(mask);
    }
    meaning.holds_for_good = phase_ == Phase::kAnswer && rules_.longest_bad_word <= 1 &&
                             token_count_ >= sampling_.min_tokens;
  }
  if (rules_.grammar && phase_ == Phase::kUndecided && !meaning.ends_reply &&
      mark_tokens_ < rules_.reasoning_start.size()) {
    allow_token(mask, rules_.reasoning_start[mark_tokens_]);
  }
  if (allows_nothing(mask)) {
    fail_input("after {} tokens of the reply, {} no token to go on with", token_count_,
               rules_.allowed.empty() && rules_.bad_words.empty()
                   ? "the format leaves"
                   : "allowed_token_ids, bad_words, min_tokens and any format together leave");
  }
  return meaning;
}

// True if the reply has to end. The format then outranks min_tokens and ignore_eos.
bool ReplyGuide::fill_from_format(std::span<uint32_t> mask) {
  const std::span<const TokenId> end_tokens = rules_.vocabulary.end_tokens;
  const bool is_complete = matcher().fill(mask);
  narrow(mask);
  if (!is_complete) return false;
  const bool must_end = allows_nothing(mask);
  if (must_end && end_tokens.empty()) allow_token(mask, 0);
  if (!must_end && token_count_ < sampling_.min_tokens) return false;
  if (must_end || !sampling_.ignore_eos) {
    for (const TokenId token : end_tokens) allow_token(mask, token);
  }
  for (const TokenId token : sampling_.stop_token_ids) {
    if (rules_.vocabulary.tokenizer.is_special(token)) allow_token(mask, token);
  }
  return must_end;
}

// A token that finished the reasoning's end mark and ran on would begin the answer unchecked.
void ReplyGuide::bar_overruns(std::span<uint32_t> mask) const {
  if (mark_text_.empty()) return;
  const std::string_view rest =
      std::string_view(rules_.request.reasoning->end).substr(mark_text_.size());
  for (TokenId token = 0; token < rules_.vocabulary.size; ++token) {
    const std::string_view bytes = rules_.vocabulary.tokenizer.token_bytes(token);
    if (bytes.starts_with(rest) &&
        bytes.find_first_not_of(kWhitespace, rest.size()) != std::string_view::npos) {
      bar_token(mask, token);
    }
  }
}

void ReplyGuide::narrow(std::span<uint32_t> mask) const {
  for (size_t word = 0; word < rules_.allowed.size(); ++word) mask[word] &= rules_.allowed[word];
  for (const std::vector<TokenId>& word : rules_.bad_words) {
    const size_t before = word.size() - 1;
    if (before <= last_tokens_.size() &&
        std::ranges::equal(std::span(word).first(before), std::span(last_tokens_).last(before))) {
      bar_token(mask, word.back());
    }
  }
  if (token_count_ >= sampling_.min_tokens) return;
  for (const TokenId token : sampling_.stop_token_ids) bar_token(mask, token);
  if (sampling_.ignore_eos) return;
  for (const TokenId token : rules_.vocabulary.end_tokens) bar_token(mask, token);
}

}  // namespace plimsoll
