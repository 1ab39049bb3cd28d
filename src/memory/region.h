#pragma once

#include <cstddef>
#include <cstdint>
#include <map>

#include "memory/ledger.h"
#include "memory/page_mapper.h"

namespace plimsoll {

enum class MapResult {
  kMapped,
  kOverLimit,    // the ledger refused
  kOutOfMemory,  // the system refused: someone else holds the memory
};

// A range of addresses that never moves, with memory that comes and goes behind it, so that
// recorded graphs stay valid. Every mapped piece is charged first.
class Region {
 public:
  Region(PageMapper& mapper, const Claim& claim, Account account, int64_t address_bytes);
  ~Region();
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;

  std::byte* base() const { return base_; }
  int64_t mapped_bytes() const { return charge_.bytes(); }

  [[nodiscard]] MapResult map(int64_t offset_bytes, int64_t bytes);
  // Unmaps the piece that starts there. No queued work may still name it.
  void unmap(int64_t offset_bytes);

  // For a Region that is used from its start: maps one more piece, up to at least `bytes`.
  [[nodiscard]] MapResult grow_to(int64_t bytes);
  // Unmaps the pieces that start at or after `offset_bytes`.
  void unmap_from(int64_t offset_bytes);

 private:
  PageMapper& mapper_;
  const int64_t address_bytes_;
  Reservation charge_;
  std::byte* const base_;
  std::map<int64_t, int64_t> piece_bytes_by_offset_;
};

}  // namespace plimsoll
