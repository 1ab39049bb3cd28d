#include "server/api_error.h"

#include <utility>

#include "base/log.h"
#include "server/json_text.h"

namespace plimsoll {
namespace {

constexpr size_t kMaxFieldBytes = 100;

int status_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::kInvalidInput:
    case ErrorKind::kDoesNotFit:
      return 400;
    case ErrorKind::kNotFound:
      return 404;
    case ErrorKind::kOverloaded:
      return 429;
    case ErrorKind::kUnavailable:
      return 503;
    case ErrorKind::kInternal:
      break;
  }
  return 500;
}

std::string_view type_of(int status) {
  switch (status) {
    case 403:
      return "PermissionDeniedError";
    case 404:
      return "NotFoundError";
    case 429:
      return "RateLimitError";
    case 500:
      return "InternalServerError";
    case 501:
      return "NotImplementedError";
    case 503:
      return "ServiceUnavailableError";
    default:
      return "BadRequestError";
  }
}

}  // namespace

// Messages can quote the request, whose size the client chooses.
ApiError::ApiError(int status, std::string_view message, std::string field)
    : std::runtime_error(std::string(utf8_prefix(message, kMaxErrorMessageBytes))),
      status_(status),
      field_(std::move(field)) {}

ApiError ApiError::from(const std::exception& error) {
  if (const auto* api_error = dynamic_cast<const ApiError*>(&error)) return *api_error;
  if (const auto* known = dynamic_cast<const Error*>(&error)) {
    return {status_of(known->kind()), known->what()};
  }
  log_error("a request failed unexpectedly: {}", error.what());
  return {500, error.what()};
}

std::string ApiError::body() const {
  return fmt::format(R"({{"error":{{"message":{},"type":"{}","param":{},"code":{}}}}})",
                     json_string(what()), type_of(status_),
                     field_.empty() ? "null" : json_string(field_), status_);
}

http::ReplyHead ApiError::head() const {
  http::ReplyHead head{status_, kJsonContentType};
  if (status_ == 429) head.headers.push_back({"Retry-After", "1"});
  return head;
}

void refuse_field(std::string_view field, std::string_view problem) {
  field = utf8_prefix(field, kMaxFieldBytes);
  throw ApiError(400, fmt::format("'{}' {}", field, problem), std::string(field));
}

}  // namespace plimsoll
