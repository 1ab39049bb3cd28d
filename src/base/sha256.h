#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <string_view>

namespace plimsoll {

using Digest = std::array<uint8_t, 32>;

// Neither takes memory, so neither can fail.
Digest sha256(std::string_view bytes);
// Each part's length counts too, so that they cannot be divided in another way.
Digest sha256_of_parts(std::initializer_list<std::string_view> parts);

}  // namespace plimsoll
