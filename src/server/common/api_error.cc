#include "server/common/api_error.h"

#include <utility>

#include "base/log.h"
#include "base/refusals.h"
#include "server/common/json_text.h"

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
    case ErrorKind::kAsleep:
      return 503;
    case ErrorKind::kInternal:
      break;
  }
  return 500;
}

std::string_view name_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::kInvalidInput:
      return "invalid_input";
    case ErrorKind::kNotFound:
      return "not_found";
    case ErrorKind::kDoesNotFit:
      return "does_not_fit";
    case ErrorKind::kOverloaded:
      return "overloaded";
    case ErrorKind::kUnavailable:
      return "unavailable";
    case ErrorKind::kAsleep:
      return "asleep";
    case ErrorKind::kInternal:
      break;
  }
  return "internal";
}

ErrorKind usual_kind_of(int status) {
  switch (status) {
    case 404:
      return ErrorKind::kNotFound;
    case 413:
      return ErrorKind::kDoesNotFit;
    case 429:
      return ErrorKind::kOverloaded;
    case 401:
    case 403:
    case 408:
    case 503:
      return ErrorKind::kUnavailable;
    case 500:
      return ErrorKind::kInternal;
    default:
      return ErrorKind::kInvalidInput;
  }
}

std::string_view type_of(int status) {
  switch (status) {
    case 401:
      return "AuthenticationError";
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
      kind_(usual_kind_of(status)),
      field_(std::move(field)) {}

ApiError ApiError::from(const std::exception& error) {
  if (const auto* api_error = dynamic_cast<const ApiError*>(&error)) return *api_error;
  if (const auto* known = dynamic_cast<const Error*>(&error)) {
    ApiError converted(status_of(known->kind()), known->what());
    converted.kind_ = known->kind();
    return converted;
  }
  if (is_refusal(error)) return from(as_error(error));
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
  head.headers.push_back({"X-Plimsoll-Error-Kind", std::string(name_of(kind_))});
  if (status_ == 429) head.headers.push_back({"Retry-After", "1"});
  return head;
}

void refuse_field(std::string_view field, std::string_view problem) {
  field = utf8_prefix(field, kMaxFieldBytes);
  throw ApiError(400, fmt::format("'{}' {}", field, problem), std::string(field));
}

}  // namespace plimsoll
