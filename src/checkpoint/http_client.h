#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace plimsoll {

// A failure that may pass if the request is sent again.
class TransientError : public Error {
 public:
  explicit TransientError(const std::string& message,
                          std::optional<std::chrono::seconds> retry_after = std::nullopt)
      : Error(ErrorKind::kUnavailable, message), retry_after_(retry_after) {}

  std::optional<std::chrono::seconds> retry_after() const { return retry_after_; }

 private:
  std::optional<std::chrono::seconds> retry_after_;
};

struct HttpResponse {
  std::string origin;  // who answered
  int status = 0;
  std::map<std::string, std::string, std::less<>> headers;  // names in lower case
  std::string redirect_url;                                 // absolute, or empty

  // Empty if there is none.
  std::string_view header(std::string_view name) const;
  std::optional<int64_t> count_header(std::string_view name) const;
};

struct HttpRequest {
  std::string url;
  std::vector<std::string> headers;
  // The longest wait for the first byte, and between any two.
  std::chrono::milliseconds silence_timeout{};
  // Takes the body of a successful response, piece by piece. Without it the request is a HEAD.
  std::function<void(const HttpResponse&, std::string_view)> on_body;
  // Called about once a second or more often. It and on_body may throw to end the request.
  std::function<void()> on_wait;
};

// Sends one request at a time, keeps connections open, and follows no redirect.
class HttpClient {
 public:
  HttpClient();

  // Any status is a response. Only a failure to get one throws.
  HttpResponse send(const HttpRequest& request);

 private:
  std::unique_ptr<void, void (*)(void*)> handle_;
};

// "https://host" or "http://host:8080", with no credentials. Empty unless `url` is an HTTP or HTTPS
// address.
std::string url_origin(const std::string& url);

// Percent-encodes all but letters, digits, "-._~" and the characters in `kept`.
std::string url_escape(std::string_view text, std::string_view kept = "");

}  // namespace plimsoll
