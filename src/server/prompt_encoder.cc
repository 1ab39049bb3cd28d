#include "server/prompt_encoder.h"

#include <utility>

#include "base/byte_size.h"
#include "base/log.h"

namespace plimsoll {
namespace {

// Twice what ChatRenderOptions asks for, since templates differ.
int64_t rendering_bytes_bound(const JsonShape& shape) {
  return 2 * (8 * shape.string_bytes + 512 * shape.values + 256 * kKiB);
}

}  // namespace

void PromptEncoder::check_could_fit(const Prompt& prompt) const {
  int64_t bytes = 0;
  if (const auto* text = std::get_if<std::string>(&prompt)) bytes = std::ssize(*text);
  if (const auto* chat = std::get_if<Chat>(&prompt)) bytes = chat->content_bytes;
  const int max_model_len = model_.engine.plan().max_model_len;
  const int token_bytes = model_.engine.tokenizer().longest_token_bytes();
  if (bytes <= int64_t{max_model_len} * token_bytes) return;
  fail(ErrorKind::kDoesNotFit,
       "this model's maximum context length is {} tokens, but the prompt's {} bytes make at "
       "least {}; shorten the prompt",
       max_model_len, bytes, (bytes - 1) / token_bytes + 1);
}

std::vector<TokenId> PromptEncoder::encode(Prompt& prompt) {
  const int64_t bytes_before = memory_.bytes();
  std::vector<TokenId> tokens;
  int64_t dropped_characters = 0;
  if (auto* ids = std::get_if<std::vector<TokenId>>(&prompt)) {
    tokens = std::move(*ids);
  } else if (const auto* text = std::get_if<std::string>(&prompt)) {
    memory_.add(Tokenizer::encoding_bytes_bound(std::ssize(*text)), "tokenizing the prompt");
    tokens =
        model_.engine.tokenizer().encode(*text, request_.add_special_tokens, &dropped_characters);
  } else {
    tokens = encode_chat(std::get<Chat>(prompt), dropped_characters);
  }
  if (dropped_characters > 0) report_dropped(dropped_characters);
  if (tokens.size() > 1 && tokens[0] == model_.bos_token && tokens[1] == tokens[0])
    report_doubled_bos();
  const int64_t excess_bytes = memory_.bytes() - bytes_before - token_vector_bytes(tokens);
  if (excess_bytes >= 0) {
    memory_.release(excess_bytes);
  } else {
    memory_.add(-excess_bytes, "the prompt's tokens");
  }
  return tokens;
}

void PromptEncoder::report_dropped(int64_t characters) {
  request_.reply.dropped_characters += characters;
  if (model_.has_warned_of_dropping.exchange(true)) return;
  log_warning(
      "this model has no token for {} of a prompt's characters, so they were left out; from "
      "now on only the response header X-Plimsoll-Dropped-Characters says so",
      characters);
}

void PromptEncoder::report_doubled_bos() {
  constexpr std::string_view kNotice =
      "the prompt begins with two BOS tokens, which can worsen replies: if it has its own, set "
      "add_special_tokens to false";
  request_.reply.add_notice(kNotice);
  if (model_.has_warned_of_doubled_bos.exchange(true)) return;
  log_warning("{}; from now on only the response header X-Plimsoll-Notice says so", kNotice);
}

std::vector<TokenId> PromptEncoder::encode_chat(const Chat& chat, int64_t& dropped_characters) {
  const ChatRenderOptions options{.add_generation_prompt = chat.add_generation_prompt,
                                  .continue_final_message = chat.continue_final_message,
                                  .tools = chat.tools.get(),
                                  .variables = chat.variables.get(),
                                  .max_memory_bytes = rendering_bytes_bound(shape_)};
  memory_.add(options.max_memory_bytes, "rendering the messages");
  const std::vector<TextSpan> spans = model_.engine.render_chat(
      *chat.messages, options, chat.own_template ? &chat.own_template->chat_template : nullptr);
  memory_.add(Tokenizer::encoding_bytes_bound(text_bytes(spans)), "tokenizing the chat");
  return model_.engine.tokenizer().encode(spans, request_.add_special_tokens, &dropped_characters);
}

}  // namespace plimsoll
