#include "memory/region.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/error.h"

namespace plimsoll {

Region::Region(PageMapper& mapper, const Claim& claim, Account account, int64_t address_bytes)
    : mapper_(mapper),
      address_bytes_(round_up(std::max<int64_t>(address_bytes, 1), kMappingBytes)),
      charge_(claim.reserve(account, 0)),
      base_(mapper.reserve_addresses(address_bytes_)) {}

Region::~Region() {
  unmap_from(0);
  mapper_.release_addresses(base_, address_bytes_);
}

MapResult Region::map(int64_t offset_bytes, int64_t bytes) {
  PLIMSOLL_CHECK(offset_bytes % kMappingBytes == 0 && bytes % kMappingBytes == 0);
  PLIMSOLL_CHECK(offset_bytes >= 0 && bytes > 0 && offset_bytes + bytes <= address_bytes_);
  const auto next = piece_bytes_by_offset_.lower_bound(offset_bytes);
  PLIMSOLL_CHECK(next == piece_bytes_by_offset_.end() || next->first >= offset_bytes + bytes);
  PLIMSOLL_CHECK(next == piece_bytes_by_offset_.begin() ||
                 std::prev(next)->first + std::prev(next)->second <= offset_bytes);

  // Made first, since nothing may fail once the piece is mapped.
  std::map<int64_t, int64_t> piece = {{offset_bytes, bytes}};
  const int64_t earlier_bytes = charge_.bytes();
  if (!charge_.try_resize(earlier_bytes + bytes)) return MapResult::kOverLimit;
  bool is_mapped = false;
  try {
    is_mapped = mapper_.map(base_ + offset_bytes, bytes);
  } catch (...) {
    charge_.correct(earlier_bytes);
    throw;
  }
  if (!is_mapped) {
    charge_.correct(earlier_bytes);
    return MapResult::kOutOfMemory;
  }
  piece_bytes_by_offset_.merge(piece);
  return MapResult::kMapped;
}

void Region::unmap(int64_t offset_bytes) {
  const auto piece = piece_bytes_by_offset_.find(offset_bytes);
  PLIMSOLL_CHECK(piece != piece_bytes_by_offset_.end());
  mapper_.unmap(base_ + offset_bytes, piece->second);
  charge_.correct(charge_.bytes() - piece->second);
  piece_bytes_by_offset_.erase(piece);
}

MapResult Region::grow_to(int64_t bytes) {
  if (bytes <= mapped_bytes()) return MapResult::kMapped;
  return map(mapped_bytes(), round_up(bytes, kMappingBytes) - mapped_bytes());
}

void Region::unmap_from(int64_t offset_bytes) {
  while (!piece_bytes_by_offset_.empty() &&
         piece_bytes_by_offset_.rbegin()->first >= offset_bytes) {
    unmap(piece_bytes_by_offset_.rbegin()->first);
  }
}

}  // namespace plimsoll
