#pragma once

#include <utility>
#include <vector>

#include "engine/engine.h"
#include "server/common/json_text.h"
#include "server/written_reply.h"

namespace plimsoll {

// The answer to POST /tokenize.
class TokenizeReply final : public WrittenReply {
 public:
  TokenizeReply(std::vector<TokenId> tokens, ReplyOptions options, const Engine& engine,
                Reservation charge, int64_t buffer_bytes)
      : WrittenReply(std::move(charge), buffer_bytes),
        tokens_(std::move(tokens)),
        options_(std::move(options)),
        engine_(engine) {}

  std::optional<http::ReplyHead> head() override { return success_head(options_); }

 private:
  std::optional<Writing> next_writing() override {
    end();
    return write(buffer());
  }

  Writing write(std::string& out) const {
    out += fmt::format(R"({{"count":{},"max_model_len":{},"tokens":)", tokens_.size(),
                       engine_.plan().max_model_len);
    co_yield write_token_ids(tokens_, out);
    if (!options_.return_token_strs) {
      out += R"(,"token_strs":null})";
      co_return;
    }
    out += R"(,"token_strs":[)";
    for (size_t at = 0; at < tokens_.size(); ++at) {
      append_separator(at, out);
      append_string(engine_.tokenizer().token_spelling(tokens_[at]), out);
      co_yield kPause;
    }
    out += "]}";
  }

  const std::vector<TokenId> tokens_;
  const ReplyOptions options_;
  const Engine& engine_;
};

// The answer to POST /detokenize.
class DetokenizeReply final : public WrittenReply {
 public:
  DetokenizeReply(std::string text, ReplyOptions options, Reservation charge, int64_t buffer_bytes)
      : WrittenReply(std::move(charge), buffer_bytes),
        text_(std::move(text)),
        options_(std::move(options)) {}

  std::optional<http::ReplyHead> head() override { return success_head(options_); }

 private:
  std::optional<Writing> next_writing() override {
    end();
    return write(buffer());
  }

  Writing write(std::string& out) const {
    out += R"({"prompt":)";
    co_yield write_string(text_, {}, out);
    out += '}';
  }

  const std::string text_;
  const ReplyOptions options_;
};

}  // namespace plimsoll
