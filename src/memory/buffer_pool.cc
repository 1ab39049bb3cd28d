#include "memory/buffer_pool.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace plimsoll {
namespace {

constexpr int64_t kAddressBytes = 64 * kGiB;

auto pages_under(int64_t offset_bytes, int64_t bytes) {
  return std::make_pair(offset_bytes / kMappingBytes,
                        ceil_div(offset_bytes + bytes, kMappingBytes));
}

}  // namespace

int64_t BufferPool::room_for(int64_t bytes) {
  return round_up(bytes, kMappingBytes) + kMappingBytes;
}

BufferPool::BufferPool(std::shared_ptr<PageMapper> mapper, const Claim& claim, Account account)
    : mapper_(std::move(mapper)), region_(*mapper_, claim, account, kAddressBytes) {}

BufferPool::Buffer BufferPool::try_take(int64_t bytes) {
  bytes = round_up(std::max<int64_t>(bytes, 1), kAlignmentBytes);
  const std::lock_guard mapping(mapping_mutex_);
  const std::optional<int64_t> offset_bytes = try_occupy(bytes);
  if (!offset_bytes) return nullptr;
  Buffer buffer(region_.base() + *offset_bytes,
                [pool = shared_from_this(), at = *offset_bytes](std::byte*) { pool->vacate(at); });
  if (try_map(*offset_bytes, bytes)) return buffer;
  // Idle pages elsewhere may be what is in the way.
  unmap_idle_since(Clock::time_point::max());
  return try_map(*offset_bytes, bytes) ? buffer : nullptr;
}

void BufferPool::release_idle_since(Clock::time_point time) {
  const std::lock_guard mapping(mapping_mutex_);
  unmap_idle_since(time);
}

int64_t BufferPool::mapped_bytes() const {
  const std::lock_guard lock(books_mutex_);
  return mapped_bytes_;
}

int64_t BufferPool::used_bytes() const {
  const std::lock_guard lock(books_mutex_);
  return used_bytes_;
}

std::optional<int64_t> BufferPool::try_occupy(int64_t bytes) {
  const std::lock_guard lock(books_mutex_);
  int64_t offset_bytes = 0;
  for (const auto& [taken_offset_bytes, taken_bytes] : bytes_by_offset_) {
    if (taken_offset_bytes - offset_bytes >= bytes) break;
    offset_bytes = taken_offset_bytes + taken_bytes;
  }
  if (bytes > kAddressBytes - offset_bytes) return std::nullopt;
  const auto [first, end] = pages_under(offset_bytes, bytes);
  if (end > std::ssize(pages_)) pages_.resize(end);
  for (int64_t page = first; page < end; ++page) ++pages_[page].buffer_count;
  bytes_by_offset_[offset_bytes] = bytes;
  used_bytes_ += bytes;
  return offset_bytes;
}

void BufferPool::vacate(int64_t offset_bytes) {
  const Clock::time_point now = Clock::now();
  const std::lock_guard lock(books_mutex_);
  const int64_t bytes = bytes_by_offset_.extract(offset_bytes).mapped();
  const auto [first, end] = pages_under(offset_bytes, bytes);
  for (int64_t page = first; page < end; ++page) {
    --pages_[page].buffer_count;
    pages_[page].used_at = now;
  }
  used_bytes_ -= bytes;
}

// Page::is_mapped and the number of pages change only under mapping_mutex_.
bool BufferPool::try_map(int64_t offset_bytes, int64_t bytes) {
  const auto [first, end] = pages_under(offset_bytes, bytes);
  for (int64_t page = first; page < end; ++page) {
    if (pages_[page].is_mapped) continue;
    if (region_.map(page * kMappingBytes, kMappingBytes) != MapResult::kMapped) return false;
    const std::lock_guard lock(books_mutex_);
    pages_[page].is_mapped = true;
    mapped_bytes_ += kMappingBytes;
  }
  return true;
}

void BufferPool::unmap_idle_since(Clock::time_point time) {
  for (int64_t index = 0; index < std::ssize(pages_); ++index) {
    {
      const std::lock_guard lock(books_mutex_);
      Page& page = pages_[index];
      if (!page.is_mapped || page.buffer_count > 0 || page.used_at > time) continue;
      page.is_mapped = false;
      mapped_bytes_ -= kMappingBytes;
    }
    region_.unmap(index * kMappingBytes);
  }
}

}  // namespace plimsoll
