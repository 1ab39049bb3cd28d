#pragma once

#include <exception>
#include <stdexcept>
#include <string>
#include <string_view>

namespace plimsoll::grpc {

enum class Code {
  kOk = 0,
  kCancelled = 1,
  kInvalidArgument = 3,
  kDeadlineExceeded = 4,
  kNotFound = 5,
  kPermissionDenied = 7,
  kResourceExhausted = 8,
  kUnimplemented = 12,
  kInternal = 13,
  kUnavailable = 14,
  kUnauthenticated = 16,
};

struct Status {
  Code code = Code::kOk;
  std::string message;

  bool is_ok() const { return code == Code::kOk; }
};

// For the codes that no ErrorKind stands for.
class Failure : public std::runtime_error {
 public:
  Failure(Code code, const std::string& message) : std::runtime_error(message), code_(code) {}

  Code code() const { return code_; }

 private:
  Code code_;
};

// Its message is short, and valid UTF-8. Anything but a Failure or an Error is our own fault, and
// is logged.
Status status_of(const std::exception& error);

// As the grpc-message trailer carries it.
std::string percent_encoded(std::string_view message);

}  // namespace plimsoll::grpc
