#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/arithmetic.h"
#include "base/error.h"

namespace plimsoll {

// Hands out consecutive parts of a range, and never touches them. The same calls give the same
// addresses, so a dry run finds the size that a real one needs.
class Arena {
 public:
  static constexpr int64_t kAlignmentBytes = 256;

  // Takes back, when it ends, everything taken while it lived.
  class Scope {
   public:
    explicit Scope(Arena& arena) : arena_(arena), used_bytes_(arena.used_bytes_) {}
    ~Scope() { arena_.used_bytes_ = used_bytes_; }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    Arena& arena_;
    const int64_t used_bytes_;
  };

  Arena(std::byte* base, int64_t capacity_bytes) : base_(base), capacity_bytes_(capacity_bytes) {}

  // Running out is a fault of the plan, not of the request.
  template <typename T = std::byte>
  T* take(int64_t count) {
    std::byte* const address = base_ + used_bytes_;
    used_bytes_ += round_up(count * static_cast<int64_t>(sizeof(T)), kAlignmentBytes);
    PLIMSOLL_CHECK(used_bytes_ <= capacity_bytes_);
    highest_used_bytes_ = std::max(highest_used_bytes_, used_bytes_);
    return reinterpret_cast<T*>(address);
  }

  int64_t highest_used_bytes() const { return highest_used_bytes_; }

 private:
  std::byte* base_;
  int64_t capacity_bytes_;
  int64_t used_bytes_ = 0;
  int64_t highest_used_bytes_ = 0;
};

}  // namespace plimsoll
