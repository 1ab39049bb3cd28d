#include "server/written_reply.h"

#include <algorithm>
#include <utility>

#include "base/byte_size.h"
#include "server/common/api_error.h"
#include "server/common/json_text.h"

namespace plimsoll {
namespace {

constexpr size_t kPieceBytes = 8 * kKiB;
constexpr size_t kStringSliceBytes = 256;
// The longest step without tokens is an error whose message is all escapes.
constexpr int64_t kPlainStepBytes = kMaxErrorMessageBytes * kMaxEscapedBytes + 512;
// Coroutine frames, the head and the like.
constexpr int64_t kWriterBytes = 4 * kKiB;
// A token is shown escaped and as a list of its bytes, between names and numbers.
constexpr int64_t kShownBytesPerTokenByte = kMaxEscapedBytes + 4;
constexpr int64_t kTokenFrameBytes = 96;

}  // namespace

int64_t WrittenReply::bytes_bound(int token_count, int token_bytes) {
  return int64_t{kPieceBytes} + kPlainStepBytes + kWriterBytes +
         token_count * (token_bytes * kShownBytesPerTokenByte + kTokenFrameBytes);
}

WrittenReply::WrittenReply(Reservation charge, int64_t buffer_bytes) : charge_(std::move(charge)) {
  buffer_.reserve(buffer_bytes - kWriterBytes);
}

http::Piece WrittenReply::pull() {
  buffer_.clear();
  while (buffer_.size() < kPieceBytes) {
    if (writing_.step()) continue;
    if (has_ended_) return {buffer_, http::Flow::kEnd};
    std::optional<Writing> next = next_writing();
    if (!next) return {buffer_, http::Flow::kWait};
    writing_ = std::move(*next);
  }
  return {buffer_, http::Flow::kMore};
}

http::ReplyHead success_head(const ReplyOptions& options) {
  http::ReplyHead head{.content_type = kJsonContentType};
  if (options.stream) {
    head.content_type = "text/event-stream; charset=utf-8";
    head.headers.push_back({"Cache-Control", "no-cache"});
  }
  if (!options.ignored_fields.empty()) {
    head.headers.push_back({"X-Plimsoll-Ignored-Fields", options.ignored_fields});
  }
  if (!options.notices.empty()) head.headers.push_back({"X-Plimsoll-Notice", options.notices});
  if (const auto scaled = std::ranges::count_if(options.images, &ImageReport::was_scaled_down);
      scaled > 0) {
    head.headers.push_back({"X-Plimsoll-Scaled-Images", std::to_string(scaled)});
  }
  if (options.dropped_characters > 0) {
    head.headers.push_back(
        {"X-Plimsoll-Dropped-Characters", std::to_string(options.dropped_characters)});
  }
  return head;
}

Writing write_string(std::string_view first, std::string_view second, std::string& out) {
  out += '"';
  while (!first.empty() || !second.empty()) {
    std::string_view& rest = first.empty() ? second : first;
    const std::string_view slice = utf8_prefix(rest, kStringSliceBytes);
    append_escaped(slice, out);
    rest.remove_prefix(slice.size());
    co_yield kPause;
  }
  out += '"';
}

Writing write_token_ids(std::span<const TokenId> tokens, std::string& out) {
  out += '[';
  for (size_t at = 0; at < tokens.size(); ++at) {
    append_separator(at, out);
    append_integer(tokens[at], out);
    co_yield kPause;
  }
  out += ']';
}

}  // namespace plimsoll
