#include "base/error.h"

#include <cstdio>
#include <cstdlib>

namespace plimsoll {

void throw_formatted(ErrorKind kind, fmt::string_view format, fmt::format_args args) {
  throw Error(kind, fmt::vformat(format, args));
}

void abort_on_broken_invariant(const char* condition, const char* file, int line) {
  std::fprintf(stderr, "fatal: a bug in Plimsoll: `%s` does not hold at %s:%d\n", condition, file,
               line);
  std::abort();
}

}  // namespace plimsoll
