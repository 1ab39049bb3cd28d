#pragma once

#include <exception>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "server/http/message.h"

namespace plimsoll {

inline constexpr const char* kJsonContentType = "application/json";
inline constexpr size_t kMaxErrorMessageBytes = 1024;

inline std::unique_ptr<http::Reply> json_reply(std::string body) {
  return http::whole_reply({.content_type = kJsonContentType}, std::move(body));
}

// A failure as a client sees it.
class ApiError : public std::runtime_error {
 public:
  // `field` is the request's field at fault, if one is.
  ApiError(int status, std::string_view message, std::string field = {});

  // Anything but an ApiError or an Error is our own fault, and is logged.
  static ApiError from(const std::exception& error);

  http::ReplyHead head() const;
  // vLLM's error object.
  std::string body() const;
  std::unique_ptr<http::Reply> reply() const { return http::whole_reply(head(), body()); }

 private:
  int status_;
  ErrorKind kind_;  // finer than the status: a 400 may be bad input, or too much of it
  std::string field_;
};

// A 400 whose message is the field's name and then `problem`.
[[noreturn]] void refuse_field(std::string_view field, std::string_view problem);

}  // namespace plimsoll
