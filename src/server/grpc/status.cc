#include "server/grpc/status.h"

#include <fmt/format.h>

#include "base/log.h"
#include "base/refusals.h"
#include "server/common/api_error.h"
#include "server/common/json_text.h"

namespace plimsoll::grpc {
namespace {

Code code_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::kInvalidInput:
      return Code::kInvalidArgument;
    case ErrorKind::kNotFound:
      return Code::kNotFound;
    case ErrorKind::kDoesNotFit:
    case ErrorKind::kOverloaded:
      return Code::kResourceExhausted;
    case ErrorKind::kUnavailable:
    case ErrorKind::kAsleep:
      return Code::kUnavailable;
    case ErrorKind::kInternal:
      break;
  }
  return Code::kInternal;
}

}  // namespace

Status status_of(const std::exception& error) {
  if (is_refusal(error)) return status_of(as_error(error));
  Status status{Code::kInternal, to_valid_utf8(utf8_prefix(error.what(), kMaxErrorMessageBytes))};
  if (const auto* failure = dynamic_cast<const Failure*>(&error)) {
    status.code = failure->code();
  } else if (const auto* known = dynamic_cast<const Error*>(&error)) {
    status.code = code_of(known->kind());
  } else {
    log_error("a call failed unexpectedly: {}", error.what());
  }
  return status;
}

std::string percent_encoded(std::string_view message) {
  // Clients refuse trailers of more than 8 KiB.
  constexpr size_t kMostBytes = 4096;
  std::string text;
  for (size_t at = 0; at < message.size() && text.size() < kMostBytes; ++at) {
    const auto letter = static_cast<unsigned char>(message[at]);
    // HTTP/2 allows no blank at either end of a value.
    const bool is_inner_blank =
        letter == ' ' && at > 0 && at + 1 < message.size() && text.size() + 1 < kMostBytes;
    const bool is_plain = is_inner_blank || (letter > ' ' && letter <= '~' && letter != '%');
    text += is_plain ? std::string(1, message[at]) : fmt::format("%{:02X}", letter);
  }
  return text;
}

}  // namespace plimsoll::grpc
