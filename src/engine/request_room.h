#pragma once

// What a request is told when the host's memory cannot hold `what`, a part of it.

#include <cstdint>
#include <string_view>

#include "base/byte_size.h"
#include "memory/ledger.h"

namespace plimsoll {

// A server's connections are always there, so waiting never frees quite all of a claim's ceiling.
inline constexpr int64_t kConnectionsBytes = 2 * kMiB;

// Throws if no amount of waiting would help.
void check_could_fit(int64_t bytes, int64_t most_bytes, std::string_view what);

[[noreturn]] void refuse_for_now(const Claim& requests, int64_t bytes, std::string_view what);

}  // namespace plimsoll
