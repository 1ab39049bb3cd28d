#pragma once

#include <cstdint>

namespace plimsoll {

using TokenId = int32_t;

}  // namespace plimsoll
