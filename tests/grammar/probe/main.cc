// grammar_probe TOKENIZER_JSON answers each line of JSON on its input with one. It compiles the
// line's format, checks its `texts`, and writes `walks` random replies under the masks. A format
// that `is_cached` lasts until a later one asks for memory.

#include <pthread.h>

#include <chrono>
#include <fstream>
#include <iostream>
#include <random>

#include "base/json.h"
#include "memory/host_memory.h"
#include "text/grammar/grammar.h"
#include "text/grammar/token_mask.h"

namespace plimsoll {
namespace {

constexpr TokenId kEndToken = 2;
constexpr int kPaddingTokens = 45;

class Probe {
 public:
  explicit Probe(const char* tokenizer_json) : tokenizer_(Tokenizer::load(tokenizer_json)) {
    for (TokenId token = 0; token < tokenizer_.size(); ++token) {
      const std::string_view bytes = tokenizer_.token_bytes(token);
      if (bytes.size() == 1) short_tokens_.push_back(token);
      if (bytes == "\"" || bytes == "}" || bytes == "]") closing_tokens_.push_back(token);
    }
  }

  Json answer(const Json& question) {
    Json answer = Json::object();
    try {
      answer_in_full(question, answer);
    } catch (const Error& error) {
      answer["error"] = error.what();
      answer["is_invalid_input"] = error.kind() == ErrorKind::kInvalidInput;
    }
    answer["highest_charged_bytes"] = ledger_.report().highest_charged_bytes;
    answer["highest_added_bytes"] = HostProbe().highest_process_bytes() - start_bytes_;
    return answer;
  }

 private:
  void answer_in_full(const Json& question, Json& answer) {
    if (!index_) {
      GrammarLimits limits;
      limits.compiling.cpu_seconds = question.value("seconds", limits.compiling.cpu_seconds);
      limits.matching.cpu_seconds = question.value("token_seconds", limits.matching.cpu_seconds);
      limits.compiling.memory_bytes = question.value("bytes", limits.compiling.memory_bytes);
      trim_heap();
      std::ofstream("/proc/self/clear_refs") << "5";  // resets VmHWM
      start_bytes_ = HostProbe().process_bytes();
      index_ = std::make_shared<TokenIndex>(tokenizer_, size_, std::span(&kEndToken, 1), funds_,
                                            limits, is_cancelled_);
    }
    const std::vector<std::string> kinds = {"json_object", "json",    "regex",
                                            "choice",      "grammar", "structural_tag"};
    const auto kind = std::ranges::find(kinds, question["kind"].get<std::string>()) - kinds.begin();
    const auto start = std::chrono::steady_clock::now();
    const OutputFormat format{static_cast<OutputFormat::Kind>(kind), question.value("source", ""),
                              question.value("choices", std::vector<std::string>()),
                              question.value("any_whitespace", true)};
    const auto compiled = std::make_shared<const Grammar>(index_, format, is_cancelled_);
    const Grammar& grammar = *compiled;
    if (question.value("is_cached", false)) cached_ = compiled;
    answer["compile_seconds"] =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    answer["compiled_bytes"] = grammar.charged_bytes();
    answer["accepted"] = answer["replies"] = Json::array();
    for (const Json& text : question.value("texts", Json::array())) {
      answer["accepted"].push_back(accepts(grammar, text.get<std::string>()));
    }
    for (int walks = question.value("walks", 0); walks > 0; --walks) {
      if (const std::optional<std::string> reply = walk(grammar))
        answer["replies"].push_back(*reply);
    }
  }

  bool accepts(const Grammar& grammar, const std::string& text) {
    Matcher matcher(grammar, is_cancelled_);
    for (const TokenId token : tokenizer_.encode(text, false)) {
      matcher.fill(mask_);
      if (!mask_allows(mask_.data(), token)) return false;
      PLIMSOLL_CHECK(matcher.accept(token));
    }
    return matcher.fill(mask_);
  }

  std::optional<TokenId> any_allowed(const std::vector<TokenId>& tokens) {
    std::vector<TokenId> allowed;
    std::ranges::copy_if(tokens, std::back_inserter(allowed),
                         [&](TokenId token) { return mask_allows(mask_.data(), token); });
    return allowed.empty() ? std::nullopt : std::optional(allowed[random_() % allowed.size()]);
  }

  // Mostly single bytes, which reach the odd corners, and often those that bring the end nearer.
  TokenId choose() {
    std::optional<TokenId> token;
    if (random_() % 4 == 0) token = any_allowed(closing_tokens_);
    if (!token && random_() % 8 != 0) token = any_allowed(short_tokens_);
    for (size_t at = random_(); !token; ++at) {
      const auto next = static_cast<TokenId>(at % (mask_.size() * 32));
      if (mask_allows(mask_.data(), next)) token = next;
    }
    PLIMSOLL_CHECK(*token < tokenizer_.size() && *token != kEndToken);
    return *token;
  }

  // Nothing if it does not end soon.
  std::optional<std::string> walk(const Grammar& grammar) {
    Matcher matcher(grammar, is_cancelled_);
    std::vector<TokenId> tokens;
    while (tokens.size() < 2000) {
      const bool is_complete = matcher.fill(mask_);
      const bool is_stuck = allows_nothing(mask_);
      if (is_complete && (is_stuck || random_() % 4 == 0)) return tokenizer_.decode(tokens, false);
      if (is_stuck) fail_input("no token can follow {}", tokenizer_.decode(tokens, false));
      tokens.push_back(choose());
      PLIMSOLL_CHECK(matcher.accept(tokens.back()));
    }
    return std::nullopt;
  }

  const Tokenizer tokenizer_;
  const int size_ = tokenizer_.size() + kPaddingTokens;
  const Ledger ledger_{"the host", 8 * kGiB};
  const Claim claim_ = ledger_.open_claim();
  const GrammarFunds funds_{[this] { return claim_.reserve(Account::kGrammars, 0); },
                            [this](Reservation& charge, int64_t bytes) {
                              cached_.reset();
                              PLIMSOLL_CHECK(charge.try_resize(bytes));
                            }};
  const std::atomic<bool> is_cancelled_ = false;
  std::shared_ptr<TokenIndex> index_;
  std::shared_ptr<const Grammar> cached_;
  std::vector<uint32_t> mask_ = std::vector<uint32_t>(mask_words(size_));
  std::vector<TokenId> short_tokens_;
  std::vector<TokenId> closing_tokens_;
  std::mt19937 random_;
  int64_t start_bytes_ = 0;
};

void* serve(void* tokenizer_json) {
  Probe probe(static_cast<const char*>(tokenizer_json));
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << dump_json(probe.answer(parse_json(line, "the question"))) << '\n' << std::flush;
  }
  return nullptr;
}

}  // namespace
}  // namespace plimsoll

int main(int /*count*/, char** arguments) {
  plimsoll::configure_heap();
  pthread_attr_t attributes;
  ::pthread_attr_init(&attributes);
  ::pthread_attr_setstacksize(&attributes, plimsoll::Meter::kStackBytes);
  pthread_t thread;
  PLIMSOLL_CHECK(::pthread_create(&thread, &attributes, plimsoll::serve, arguments[1]) == 0);
  return ::pthread_join(thread, nullptr);
}
