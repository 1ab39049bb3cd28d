#pragma once

#include <cstddef>
#include <cstdint>

#include "base/arithmetic.h"

namespace plimsoll::image {

inline constexpr int64_t kWorkAlignmentBytes = 64;

// Hands out parts of the work buffer, or only counts them if there is none.
class WorkParts {
 public:
  explicit WorkParts(std::byte* work)
      : work_(work), used_bytes_(-reinterpret_cast<intptr_t>(work) & (kWorkAlignmentBytes - 1)) {}

  template <typename Item>
  Item* take(int64_t count) {
    Item* const items = work_ == nullptr ? nullptr : reinterpret_cast<Item*>(work_ + used_bytes_);
    used_bytes_ += round_up(count * int64_t{sizeof(Item)}, kWorkAlignmentBytes);
    return items;
  }

  int64_t used_bytes() const { return used_bytes_; }

 private:
  std::byte* work_;
  int64_t used_bytes_;
};

}  // namespace plimsoll::image
