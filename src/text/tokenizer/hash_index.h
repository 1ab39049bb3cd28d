#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace plimsoll::tokenizing {

// An open-addressed table of positions in an array that its owner keeps, at 8 bytes an entry.
class HashIndex {
 public:
  static constexpr uint32_t kAbsent = UINT32_MAX;
  static constexpr uint32_t kMaxPositions = (1U << 24) - 1;

  explicit HashIndex(size_t entry_count = 0) : slots_(2 * entry_count + 1, kAbsent) {}

  // `is_key(position)` tells whether the entry there is the one sought.
  template <typename IsKey>
  uint32_t find(uint64_t hash, IsKey is_key) const {
    const uint32_t slot = slots_[probe(hash, is_key)];
    return slot == kAbsent ? kAbsent : slot >> 8;
  }

  // Replaces an entry with the same key.
  template <typename IsKey>
  void insert(uint64_t hash, uint32_t position, IsKey is_key) {
    slots_[probe(hash, is_key)] = position << 8 | tag(hash);
  }

  size_t heap_bytes() const { return slots_.capacity() * sizeof(uint32_t); }

 private:
  // A slot keeps eight bits of the hash, which spares most misses a visit to the owner's array.
  static uint8_t tag(uint64_t hash) { return static_cast<uint8_t>(hash >> 24); }

  template <typename IsKey>
  size_t probe(uint64_t hash, IsKey is_key) const {
    size_t index = ((hash >> 32) * slots_.size()) >> 32;
    while (slots_[index] != kAbsent &&
           (static_cast<uint8_t>(slots_[index]) != tag(hash) || !is_key(slots_[index] >> 8))) {
      if (++index == slots_.size()) index = 0;
    }
    return index;
  }

  std::vector<uint32_t> slots_;
};

}  // namespace plimsoll::tokenizing
