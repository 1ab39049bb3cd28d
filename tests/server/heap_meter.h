#pragma once

#include <cstdint>
#include <functional>

namespace plimsoll {

// The most heap that `action` holds at once, through operator new, with malloc's own overhead.
int64_t peak_heap_bytes(const std::function<void()>& action);

}  // namespace plimsoll
