#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace plimsoll {

inline constexpr int64_t kKiB = int64_t{1} << 10;
inline constexpr int64_t kMiB = int64_t{1} << 20;
inline constexpr int64_t kGiB = int64_t{1} << 30;

// Reads "600MiB", "7.5 GiB", "16GB", "2G" or a plain number of bytes. KB, MB, GB and TB are powers
// of 1000; the other units are powers of 1024. Throws on anything else.
int64_t parse_byte_size(std::string_view text);

// "512 B", "600 MiB", "14.19 GiB".
std::string format_byte_size(int64_t bytes);

}  // namespace plimsoll
