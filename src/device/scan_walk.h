#pragma once

// Decoding hardware makes a picture of a damaged scan without a word. So a GPU also walks the
// scan's codes, and a scan counts as whole only if they give exactly the blocks that it must have.

#include <cstddef>
#include <cstdint>

#include "base/any_device.h"
#include "device/baseline_jpeg.h"

namespace plimsoll {

struct CodeTable {
  static constexpr int kQuickBits = 10;

  // A code's length above its symbol, by the next kQuickBits bits; 0 for a longer code.
  uint16_t quick[1 << kQuickBits];
  // By length: the first 16 bits that begin a longer code, and what turns a code into an index.
  int32_t ends[17];
  int32_t index_offsets[17];
  uint8_t symbols[256];
};

// It is followed by interval_count + 1 offsets, and then by the bytes that they point into.
struct alignas(16) ScanHead {
  CodeTable tables[2 * BaselineJpeg::kMostPlanes];  // for each plane, DC and then AC
  int luma_blocks;                                  // of a unit
  int unit_blocks;
  int unit_count;
  int interval_units;
  int interval_count;

  PLIMSOLL_ANY_DEVICE int64_t blocks_of(int interval) const {
    const int rest = unit_count - interval * interval_units;
    return int64_t{rest < interval_units ? rest : interval_units} * unit_blocks;
  }
};

// The most that stage_scan() writes; a multiple of 16.
int64_t staged_scan_bytes(const BaselineJpeg& jpeg);
// Writes the ScanHead and what follows it, less stuffing and markers. False if those are wrong.
bool stage_scan(const BaselineJpeg& jpeg, std::byte* to);

struct ScanPlace {
  int bit = 0;
  int16_t block = 0;        // within its unit
  int16_t coefficient = 0;  // the next one

  PLIMSOLL_ANY_DEVICE bool is_same(const ScanPlace& other) const {
    return bit == other.bit && block == other.block && coefficient == other.coefficient;
  }
};

struct ScanWalk {
  ScanPlace end;
  int blocks = 0;
  bool has_bad_code = false;

  PLIMSOLL_ANY_DEVICE bool ends_cleanly_at(int bit) const {
    return end.is_same({bit, 0, 0}) && !has_bad_code;
  }
};

PLIMSOLL_ANY_DEVICE inline uint32_t big_endian_word(uint32_t word) {
  return word << 24 | (word & 0xff00U) << 8 | (word >> 8 & 0xff00U) | word >> 24;
}

// Goes on until it reaches or passes `stop_bit`. The data end at `end_bit`, after up to 7 ones. It
// may start at a wrong place: Huffman codes soon fall into step by themselves.
PLIMSOLL_ANY_DEVICE inline ScanWalk walk_scan(const ScanHead& head, const uint32_t* words,
                                              ScanPlace from, int stop_bit, int end_bit) {
  constexpr int kBlockCoefficients = 64;
  ScanWalk walk;
  int bit = from.bit;
  int block = from.block;
  int coefficient = from.coefficient;
  int word = bit / 32;
  uint64_t window = uint64_t{big_endian_word(words[word])} << 32 | big_endian_word(words[word + 1]);
  while (bit < stop_bit) {
    if (bit / 32 != word) window = window << 32 | big_endian_word(words[++word + 1]);
    const auto next = static_cast<int>(window << bit % 32 >> 48);
    if (const int rest = end_bit - bit; rest < 8 && next >> (16 - rest) == (1 << rest) - 1) {
      bit = end_bit;
      break;
    }
    const int plane = block < head.luma_blocks ? 0 : block - head.luma_blocks + 1;
    const CodeTable& table = head.tables[2 * plane + (coefficient > 0 ? 1 : 0)];
    const int quick = table.quick[next >> (16 - CodeTable::kQuickBits)];
    int length = quick >> 8;
    int symbol = quick & 255;
    if (length == 0) {
      length = CodeTable::kQuickBits + 1;
      while (length < 16 && next >= table.ends[length]) ++length;
      if (next < table.ends[length]) {
        symbol = table.symbols[(next >> (16 - length)) + table.index_offsets[length]];
      } else {
        walk.has_bad_code = true;
      }
    }
    bit += length + (symbol & 15);
    const bool ends_block = coefficient > 0 && (symbol & 15) == 0 && symbol != 0xf0;
    coefficient = ends_block ? kBlockCoefficients : coefficient + 1 + (symbol >> 4);
    if (coefficient < kBlockCoefficients) continue;
    walk.has_bad_code |= coefficient > kBlockCoefficients;
    coefficient = 0;
    block = block + 1 < head.unit_blocks ? block + 1 : 0;
    ++walk.blocks;
  }
  walk.end = {bit, static_cast<int16_t>(block), static_cast<int16_t>(coefficient)};
  return walk;
}

// Where the offsets and the bytes lie behind a ScanHead.
struct StagedScan {
  PLIMSOLL_ANY_DEVICE StagedScan(const std::byte* start, int interval_count)
      : offsets_bytes(reinterpret_cast<const int*>(start + sizeof(ScanHead))),
        words(reinterpret_cast<const uint32_t*>(offsets_bytes + interval_count + 1)) {}

  PLIMSOLL_ANY_DEVICE bool is_interval_whole(const ScanHead& head, int interval) const {
    const int end_bit = 8 * offsets_bytes[interval + 1];
    const ScanWalk walk = walk_scan(head, words, {8 * offsets_bytes[interval]}, end_bit, end_bit);
    return walk.ends_cleanly_at(end_bit) && walk.blocks == head.blocks_of(interval);
  }

  const int* offsets_bytes;
  const uint32_t* words;
};

}  // namespace plimsoll
