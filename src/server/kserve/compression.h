#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "base/byte_size.h"
#include "server/http/message.h"

namespace plimsoll::kserve {

// What zlib allocates, and the window through which a size is counted.
inline constexpr int64_t kInflaterBytes = 128 * kKiB;
inline constexpr int64_t kDeflaterBytes = 320 * kKiB;

enum class Encoding { kGzip, kDeflate };

// Throws a 415 for a Content-Encoding other than these two.
bool is_compressed(const http::Request& request);

// Counted by inflating, since no header can be trusted. Throws for damage, and a 413 above the
// limit.
int64_t inflated_bytes(std::string_view packed, int64_t max_bytes);
void inflate_into(std::string_view packed, std::span<char> out);

// The one that Accept-Encoding prefers, if it allows either.
std::optional<Encoding> accepted_encoding(const http::Request& request);

int64_t deflated_bytes_bound(int64_t bytes);
// Returns the bytes of `out` that it used.
int64_t deflate_into(std::span<const std::string_view> pieces, Encoding encoding,
                     std::span<char> out);

}  // namespace plimsoll::kserve
