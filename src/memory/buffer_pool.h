#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "memory/region.h"

namespace plimsoll {

// Short-lived buffers of any size, in pages that stay mapped between uses. A buffer takes the
// lowest free addresses, so the pages that lie idle are the highest ones. Any thread may use it.
class BufferPool : public std::enable_shared_from_this<BufferPool> {
 public:
  using Clock = std::chrono::steady_clock;
  // It keeps its pool alive.
  using Buffer = std::shared_ptr<std::byte>;

  static constexpr int64_t kAlignmentBytes = 256;

  // What the ledger must have free for a buffer of so many bytes, wherever it comes to lie.
  static int64_t room_for(int64_t bytes);

  // Make it with std::make_shared.
  BufferPool(std::shared_ptr<PageMapper> mapper, const Claim& claim, Account account);

  // Null if the ledger or the system refuses.
  Buffer try_take(int64_t bytes);
  // Unmaps the pages that no buffer has touched since `time`.
  void release_idle_since(Clock::time_point time);

  int64_t mapped_bytes() const;
  int64_t used_bytes() const;

 private:
  struct Page {
    bool is_mapped = false;
    int buffer_count = 0;
    Clock::time_point used_at;
  };

  std::optional<int64_t> try_occupy(int64_t bytes);
  void vacate(int64_t offset_bytes);
  bool try_map(int64_t offset_bytes, int64_t bytes);
  void unmap_idle_since(Clock::time_point time);

  const std::shared_ptr<PageMapper> mapper_;

  // Mapping is slow, and whoever drops a buffer must not wait for it.
  std::mutex mapping_mutex_;
  Region region_;

  mutable std::mutex books_mutex_;
  std::map<int64_t, int64_t> bytes_by_offset_;
  std::vector<Page> pages_;
  int64_t mapped_bytes_ = 0;
  int64_t used_bytes_ = 0;
};

}  // namespace plimsoll
