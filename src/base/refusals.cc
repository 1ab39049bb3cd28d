#include "base/refusals.h"

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <new>
#include <system_error>

namespace plimsoll {
namespace {

constexpr const char* kNoMemory = "the system refused memory: free some, or lift `ulimit -v`";
constexpr const char* kNoThread =
    "the system refused another thread: lift `ulimit -u`, `ulimit -v` or the container's limit on "
    "processes";

// Null for any other failure.
const char* refusal_in(const std::exception& error) {
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) return kNoMemory;
  const auto* const failure = dynamic_cast<const std::system_error*>(&error);
  if (failure == nullptr) return nullptr;
  if (failure->code() == std::errc::not_enough_memory) return kNoMemory;
  return failure->code() == std::errc::resource_unavailable_try_again ? kNoThread : nullptr;
}

// Null if something else is ending the program.
const char* fatal_refusal() {
  // g++ can end a function that may not throw without catching the exception.
  if (!std::current_exception()) {
    return std::uncaught_exceptions() > 0 && errno == ENOMEM ? kNoMemory : nullptr;
  }
  try {
    throw;
  } catch (const std::exception& error) {
    return refusal_in(error);
  } catch (...) {
    return nullptr;
  }
}

}  // namespace

bool is_refusal(const std::exception& error) {
  return refusal_in(error) != nullptr;
}

const char* cause_of(const std::exception& error) {
  return is_refusal(error) ? refusal_in(error) : error.what();
}

Error as_error(const std::exception& error) {
  if (const auto* const known = dynamic_cast<const Error*>(&error)) return *known;
  return {is_refusal(error) ? ErrorKind::kUnavailable : ErrorKind::kInternal, cause_of(error)};
}

void end_cleanly_on_refusals() {
  static const std::terminate_handler earlier = std::get_terminate();
  std::set_terminate([] {
    const char* const cause = fatal_refusal();
    if (cause == nullptr) earlier();
    std::fprintf(stderr, "error: %s\n", cause);
    std::_Exit(1);
  });
}

}  // namespace plimsoll
