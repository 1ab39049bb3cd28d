#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace plimsoll {

enum class ErrorKind {
  kInvalidInput,  // a bad request, flag or file
  kNotFound,      // no such model, file or route
  kDoesNotFit,    // can never fit the limit, however long the caller waits
  kOverloaded,    // would fit, but not now
  kUnavailable,   // something outside is in the way: the network, a driver, a neighbour
  kAsleep,        // refused before it began, so it can be sent again after waking
  kInternal,
};

// A failure to show to the user. Its message names the cause, the figures and the next step.
class __attribute__((visibility("default"))) Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

[[noreturn]] void throw_formatted(ErrorKind kind, fmt::string_view format, fmt::format_args args);

template <typename... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) {
  throw_formatted(kind, format, fmt::make_format_args(args...));
}

template <typename... Args>
[[noreturn]] void fail_input(fmt::format_string<Args...> format, Args&&... args) {
  throw_formatted(ErrorKind::kInvalidInput, format, fmt::make_format_args(args...));
}

[[noreturn]] void abort_on_broken_invariant(const char* condition, const char* file, int line);

}  // namespace plimsoll

// For our own bugs only: input must never be able to trip it. Active in every build.
#define PLIMSOLL_CHECK(condition) \
  ((condition) ? void() : ::plimsoll::abort_on_broken_invariant(#condition, __FILE__, __LINE__))
