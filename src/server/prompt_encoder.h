#pragma once

#include <vector>

#include "server/api_request.h"
#include "server/common/json_shape.h"
#include "server/request_memory.h"
#include "server/served_model.h"

namespace plimsoll {

inline int64_t token_vector_bytes(const std::vector<TokenId>& tokens) {
  return static_cast<int64_t>(tokens.capacity() * sizeof(TokenId));
}

// Renders and tokenizes the prompts of one request. What the client should know of that goes into
// the request's ReplyOptions.
class PromptEncoder {
 public:
  // `shape` is that of all the JSON that was parsed for the request.
  PromptEncoder(const ServedModel& model, ApiRequest& request, const JsonShape& shape,
                RequestMemory& memory)
      : model_(model), request_(request), shape_(shape), memory_(memory) {}

  // Spares a text that is hopelessly long the time and the memory of tokenizing.
  void check_could_fit(const Prompt& prompt) const;

  // The result stays charged, by token_vector_bytes().
  std::vector<TokenId> encode(Prompt& prompt);

 private:
  std::vector<TokenId> encode_chat(const Chat& chat, int64_t& dropped_characters);
  void report_dropped(int64_t characters);
  void report_doubled_bos();

  const ServedModel& model_;
  ApiRequest& request_;
  const JsonShape& shape_;
  RequestMemory& memory_;
};

}  // namespace plimsoll
