#include "server/http/message.h"

#include <sys/mman.h>

#include <algorithm>
#include <utility>

#include "base/byte_size.h"

namespace plimsoll::http {
namespace {

class WholeReply final : public Reply {
 public:
  WholeReply(ReplyHead head, std::string body) : head_(std::move(head)), body_(std::move(body)) {}

  std::optional<ReplyHead> head() override { return std::move(head_); }
  Piece pull() override { return {body_, Flow::kEnd}; }

 private:
  ReplyHead head_;
  std::string body_;
};

void append_header(std::string_view name, std::string_view value, std::string& text) {
  text.append(name).append(": ");
  for (const char letter : value) {
    // A line break would let whoever chose the value add headers of their own.
    text += letter == '\r' || letter == '\n' || letter == '\0' ? ' ' : letter;
  }
  text += "\r\n";
}

}  // namespace

std::optional<std::string_view> Request::header(std::string_view lower_case_name) const {
  for (std::string_view rest = header_lines; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    const size_t colon = line.find(':');
    if (line.substr(0, colon) == lower_case_name) return line.substr(colon + 1);
    rest.remove_prefix(line.size() + 1);
  }
  return std::nullopt;
}

std::unique_ptr<Reply> whole_reply(ReplyHead head, std::string body) {
  return std::make_unique<WholeReply>(std::move(head), std::move(body));
}

void append_to_body(std::string& body, std::string_view bytes) {
  constexpr size_t kStrideBytes = 512 * kKiB;
  constexpr size_t kPageBytes = 4 * kKiB;
  const size_t first = (body.size() + kStrideBytes - 1) / kStrideBytes * kStrideBytes;
  if (body.capacity() >= kStrideBytes && first < body.size() + bytes.size()) {
    char* const start = body.data() + first;
    const size_t into_page = reinterpret_cast<uintptr_t>(start) % kPageBytes;
    // Only a hint: where it fails, the pages come one by one.
    ::madvise(start - into_page, into_page + std::min(kStrideBytes, body.capacity() - first),
              MADV_POPULATE_WRITE);
  }
  body.append(bytes);
}

std::string_view reason_phrase(int status) {
  static constexpr std::pair<int, std::string_view> kPhrases[] = {
      {200, "OK"},
      {400, "Bad Request"},
      {401, "Unauthorized"},
      {403, "Forbidden"},
      {404, "Not Found"},
      {405, "Method Not Allowed"},
      {408, "Request Timeout"},
      {413, "Content Too Large"},
      {429, "Too Many Requests"},
      {431, "Request Header Fields Too Large"},
      {500, "Internal Server Error"},
      {501, "Not Implemented"},
      {503, "Service Unavailable"},
  };
  for (const auto& [known_status, phrase] : kPhrases) {
    if (known_status == status) return phrase;
  }
  return "";
}

std::string format_head(const ReplyHead& head, std::string_view framing) {
  std::string text = fmt::format("HTTP/1.1 {} {}\r\n", head.status, reason_phrase(head.status));
  if (!head.content_type.empty()) append_header("Content-Type", head.content_type, text);
  for (const Header& header : head.headers) append_header(header.name, header.value, text);
  text.append(framing).append("\r\n");
  return text;
}

}  // namespace plimsoll::http
