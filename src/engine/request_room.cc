#include "engine/request_room.h"

#include <algorithm>

#include "base/error.h"

namespace plimsoll {

void check_could_fit(int64_t bytes, int64_t most_bytes, std::string_view what) {
  if (bytes <= most_bytes) return;
  fail(ErrorKind::kDoesNotFit,
       "{} would take {}, but requests can have at most {} of the host's memory; send less, or "
       "raise the limit",
       what, format_byte_size(bytes), format_byte_size(most_bytes));
}

void refuse_for_now(const Claim& requests, int64_t bytes, std::string_view what) {
  fail(ErrorKind::kOverloaded,
       "{} would take {}, but only {} is free while other requests hold {}; try again shortly",
       what, format_byte_size(bytes),
       format_byte_size(std::max<int64_t>(requests.available_bytes(), 0)),
       format_byte_size(requests.used_bytes()));
}

}  // namespace plimsoll
