#include "server/grpc/message_reader.h"

#include <algorithm>
#include <utility>

#include "server/grpc/wire.h"
#include "server/http/message.h"

namespace plimsoll::grpc {

std::optional<Message> MessageReader::feed(std::string_view& bytes) {
  while (!bytes.empty()) {
    if (missing_bytes_ > 0) {
      const std::string_view part = take_bytes(bytes, std::min(bytes.size(), missing_bytes_));
      missing_bytes_ -= part.size();
      if (message_) http::append_to_body(message_->bytes, part);
    } else {
      prefix_ += take_bytes(bytes, std::min(bytes.size(), kPrefixBytes - prefix_.size()));
      if (prefix_.size() == kPrefixBytes) message_ = begin_message();
    }
    if (message_ && (missing_bytes_ == 0 || !message_->refusal.is_ok())) {
      return std::exchange(message_, std::nullopt);
    }
  }
  return std::nullopt;
}

Message MessageReader::begin_message() {
  const std::string prefix = std::exchange(prefix_, "");
  if (prefix[0] != 0 && prefix[0] != 1) {
    throw Failure(Code::kInternal, "a message does not start with gRPC's prefix");
  }
  for (const unsigned char byte : prefix.substr(1)) missing_bytes_ = missing_bytes_ << 8 | byte;
  Message message{.is_compressed = prefix[0] == 1};
  try {
    message.charge = admit_(static_cast<int64_t>(missing_bytes_), message.is_compressed);
    message.bytes.reserve(missing_bytes_);
  } catch (const std::exception& error) {
    message.refusal = status_of(error);
  }
  return message;
}

}  // namespace plimsoll::grpc
