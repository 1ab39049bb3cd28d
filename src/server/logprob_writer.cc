#include "server/logprob_writer.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "server/common/json_text.h"

namespace plimsoll {
namespace {

using Entry = ScoredTokens::Entry;

Entry scored_entry(TokenId token, const Logprobs* scores, size_t row, int top_count) {
  if (scores == nullptr || row >= scores->values.size()) return {.token = token};
  return {token, scores->values[row], scores->ranks[row],
          std::span(scores->top)
              .subspan(row * scores->top_count, std::min(top_count, scores->top_count))};
}

template <typename AppendEntry>
Writing write_array(ScoredTokens tokens, std::string& out, AppendEntry append_entry) {
  out += '[';
  for (size_t index = 0; index < tokens.size(); ++index) {
    append_separator(index, out);
    append_entry(tokens.at(index));
    co_yield kPause;
  }
  out += ']';
}

}  // namespace

Entry ScoredTokens::at(size_t index) const {
  if (index >= prompt.size()) {
    const size_t row = index - prompt.size();
    return scored_entry(output[row], output_scores, row, top_count);
  }
  if (index == 0) return {.token = prompt[0]};
  return scored_entry(prompt[index], prompt_scores, index - 1, top_count);
}

std::string LogprobWriter::shown(TokenId token) const {
  if (shows_ids_) return "token_id:" + std::to_string(token);
  return to_valid_utf8(tokenizer_.token_bytes(token));
}

void LogprobWriter::append_chat_members(TokenId token, float logprob) {
  out_ += R"("token":)";
  append_string(shown(token), out_);
  out_ += R"(,"logprob":)";
  append_logprob(logprob, out_);
  out_ += R"(,"bytes":[)";
  const std::string_view bytes = tokenizer_.token_bytes(token);
  for (size_t at = 0; at < bytes.size(); ++at) {
    append_separator(at, out_);
    append_integer(static_cast<unsigned char>(bytes[at]), out_);
  }
  out_ += ']';
}

void LogprobWriter::append_chat_entry(const Entry& entry) {
  out_ += '{';
  append_chat_members(entry.token, entry.logprob.value_or(NAN));
  out_ += R"(,"top_logprobs":[)";
  for (size_t at = 0; at < entry.top.size(); ++at) {
    append_separator(at, out_);
    out_ += '{';
    append_chat_members(entry.top[at].token, entry.top[at].logprob);
    out_ += '}';
  }
  out_ += "]}";
}

Writing LogprobWriter::write_for_chat(ScoredTokens tokens) {
  const auto append_entry = [this](const Entry& entry) { append_chat_entry(entry); };
  out_ += R"({"content":)";
  co_yield write_array(tokens, out_, append_entry);
  out_ += '}';
}

// Keyed by text, which broken characters share: the token itself wins, and then the likelier.
void LogprobWriter::append_completion_alternatives(const Entry& entry) {
  if (!entry.logprob) {
    out_ += "null";
    return;
  }
  std::vector<std::string> keys;
  const auto append_member = [&](TokenId token, float logprob) {
    std::string key = shown(token);
    if (std::ranges::find(keys, key) != keys.end()) return;
    append_separator(keys.size(), out_);
    append_string(key, out_);
    out_ += ':';
    append_logprob(logprob, out_);
    keys.push_back(std::move(key));
  };
  out_ += '{';
  append_member(entry.token, *entry.logprob);
  for (const TokenLogprob& other : entry.top) append_member(other.token, other.logprob);
  out_ += '}';
}

Writing LogprobWriter::write_for_completion(ScoredTokens tokens, int64_t& text_offset) {
  const auto append_offset = [this, &text_offset](const Entry& entry) {
    append_integer(text_offset, out_);
    text_offset += count_characters(shown(entry.token));
  };
  const auto append_value = [this](const Entry& entry) {
    if (entry.logprob) {
      append_logprob(*entry.logprob, out_);
    } else {
      out_ += "null";
    }
  };
  const auto append_token = [this](const Entry& entry) { append_string(shown(entry.token), out_); };
  const auto append_top = [this](const Entry& entry) { append_completion_alternatives(entry); };
  out_ += R"({"text_offset":)";
  co_yield write_array(tokens, out_, append_offset);
  out_ += R"(,"token_logprobs":)";
  co_yield write_array(tokens, out_, append_value);
  out_ += R"(,"tokens":)";
  co_yield write_array(tokens, out_, append_token);
  out_ += R"(,"top_logprobs":)";
  co_yield write_array(tokens, out_, append_top);
  out_ += '}';
}

void LogprobWriter::append_prompt_member(TokenId token, float logprob, int64_t rank) {
  out_ += '"';
  append_integer(token, out_);
  out_ += R"(":{"logprob":)";
  append_logprob(logprob, out_);
  out_ += R"(,"rank":)";
  append_integer(rank, out_);
  out_ += R"(,"decoded_token":)";
  append_string(tokenizer_.token_bytes(token), out_);
  out_ += '}';
}

void LogprobWriter::append_prompt_entry(const Entry& entry) {
  if (!entry.logprob) {
    out_ += "null";
    return;
  }
  out_ += '{';
  append_prompt_member(entry.token, *entry.logprob, entry.rank);
  int rank = 0;
  for (const TokenLogprob& other : entry.top) {
    ++rank;
    if (other.token == entry.token) continue;
    out_ += ',';
    append_prompt_member(other.token, other.logprob, rank);
  }
  out_ += '}';
}

Writing LogprobWriter::write_for_prompt(ScoredTokens tokens) {
  return write_array(tokens, out_, [this](const Entry& entry) { append_prompt_entry(entry); });
}

}  // namespace plimsoll
