#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/token.h"
#include "server/api_request.h"
#include "server/http/message.h"
#include "server/writing.h"

namespace plimsoll {

// A reply of any length that passes through one small buffer.
class WrittenReply : public http::Reply {
 public:
  // What to charge for the buffer and the writers, if a step may also hold `token_count` tokens of
  // up to `token_bytes` each.
  static int64_t bytes_bound(int token_count, int token_bytes);

  http::Piece pull() final;

 protected:
  // `charge` covers at least `buffer_bytes`, a figure from bytes_bound().
  WrittenReply(Reservation charge, int64_t buffer_bytes);

  // What to write once the last Writing has ended; nothing for now.
  virtual std::optional<Writing> next_writing() = 0;
  // No Writing follows the current one.
  void end() { has_ended_ = true; }

  std::string& buffer() { return buffer_; }

 private:
  Reservation charge_;
  std::string buffer_;
  Writing writing_;
  bool has_ended_ = false;
};

http::ReplyHead success_head(const ReplyOptions& options);

// A JSON string of `first` and then `second`.
Writing write_string(std::string_view first, std::string_view second, std::string& out);
Writing write_token_ids(std::span<const TokenId> tokens, std::string& out);

}  // namespace plimsoll
