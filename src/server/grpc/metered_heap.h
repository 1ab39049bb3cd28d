#pragma once

#include <malloc.h>
#include <nghttp2/nghttp2.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "server/grpc/service.h"

namespace plimsoll::grpc {

// The allocator of one nghttp2 session. What a peer makes it take beyond the usual is charged
// first, and a refusal ends that peer's connection.
class MeteredHeap {
 public:
  static constexpr int64_t kPrepaidBytes = 80 * kKiB;

  explicit MeteredHeap(const Service& service) : service_(service) {}
  MeteredHeap(const MeteredHeap&) = delete;

  nghttp2_mem functions() {
    return {
        this,
        [](size_t bytes, void* self) { return of(self).allocate(bytes); },
        [](void* block, void* self) { of(self).release(block); },
        [](size_t count, size_t each, void* self) {
          void* const block = of(self).allocate(count * each);
          return block != nullptr ? std::memset(block, 0, count * each) : nullptr;
        },
        [](void* old, size_t bytes, void* self) {
          void* const block = of(self).allocate(bytes);
          if (block == nullptr || old == nullptr) return block;
          std::memcpy(block, old, std::min(bytes, ::malloc_usable_size(old)));
          of(self).release(old);
          return block;
        },
    };
  }

 private:
  static constexpr int64_t kStepBytes = 64 * kKiB;
  static constexpr int64_t kMostBytes = 4 * kMiB;
  static constexpr int64_t kBlockOverheadBytes = 16;

  static MeteredHeap& of(void* self) { return *static_cast<MeteredHeap*>(self); }
  static int64_t cost_of(void* block) {
    return static_cast<int64_t>(::malloc_usable_size(block)) + kBlockOverheadBytes;
  }

  void* allocate(size_t bytes) {
    const int64_t wanted_bytes =
        used_bytes_ + static_cast<int64_t>(bytes) + 2 * kBlockOverheadBytes;
    if (wanted_bytes > kMostBytes) return nullptr;
    if (wanted_bytes > kPrepaidBytes + charge_.bytes()) {
      try {
        charge_ = service_.charge(wanted_bytes - kPrepaidBytes + kStepBytes, "a connection");
      } catch (const Error&) {
        return nullptr;
      }
    }
    void* const block = std::malloc(bytes);
    if (block != nullptr) used_bytes_ += cost_of(block);
    return block;
  }

  void release(void* block) {
    if (block == nullptr) return;
    used_bytes_ -= cost_of(block);
    std::free(block);
    if (used_bytes_ <= kPrepaidBytes * 3 / 4) charge_ = Reservation();
  }

  const Service& service_;
  int64_t used_bytes_ = 0;
  Reservation charge_;
};

}  // namespace plimsoll::grpc
