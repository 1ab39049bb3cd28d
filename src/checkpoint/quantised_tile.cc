#include "checkpoint/quantised_tile.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

namespace plimsoll {
namespace {

constexpr int kWordBytes = 4;
constexpr uint64_t kEachByte = 0x0101010101010101;
constexpr uint64_t kLowNibbles = 0x0f * kEachByte;

// AWQ interleaves the eight outputs of a word.
constexpr std::array<int, 8> kAwqOutputOfNibble = {0, 2, 4, 6, 1, 3, 5, 7};
constexpr std::array<int, 8> kAwqNibbleOfOutput = {0, 4, 1, 5, 2, 6, 3, 7};

template <typename Word>
Word load(const void* from) {
  Word word;
  std::memcpy(&word, from, sizeof word);
  return word;
}

template <typename Word>
void store(void* to, Word word) {
  std::memcpy(to, &word, sizeof word);
}

// A rectangle of a stored tensor of two dimensions.
struct Block {
  int64_t first_row;
  int64_t row_count;
  int64_t first_column;
  int64_t column_count;
};

uint32_t* read_words(const QuantisedTensor& tensor, const StoredTensor& part, const Block& block,
                     Arena& scratch) {
  // One more, since AWQ's are unpacked two at a time.
  const int64_t count = block.row_count * block.column_count;
  auto* const words = scratch.take<uint32_t>(count + 1);
  words[count] = 0;
  const int64_t stored_columns = part.shape.size() > 1 ? part.shape[1] : 1;
  tensor.checkpoint->read_bytes(
      part, (block.first_row * stored_columns + block.first_column) * kWordBytes,
      std::as_writable_bytes(std::span(words, count)),
      {block.column_count * kWordBytes, stored_columns * kWordBytes});
  return words;
}

uint64_t spread_nibbles(uint32_t word) {
  uint64_t bytes = word;
  bytes = (bytes | (bytes << 16)) & 0x0000ffff0000ffff;
  bytes = (bytes | (bytes << 8)) & 0x00ff00ff00ff00ff;
  return (bytes | (bytes << 4)) & kLowNibbles;
}

template <int kDistance>
[[gnu::always_inline]] inline void swap_corners(std::array<uint64_t, 8>& rows, uint64_t mask) {
#pragma GCC unroll 8
  for (int row = 0; row < 8; ++row) {
    if ((row & kDistance) != 0) continue;
    const uint64_t difference = ((rows[row] >> (8 * kDistance)) ^ rows[row + kDistance]) & mask;
    rows[row] ^= difference << (8 * kDistance);
    rows[row + kDistance] ^= difference;
  }
}

// Eight inputs of 16 outputs, as a square of bytes that is transposed in registers.
void unpack_awq_square(const uint32_t* words, int64_t input_words, uint8_t* codes,
                       int64_t row_codes, int output_count) {
  std::array<uint64_t, 8> square;
#pragma GCC unroll 8
  for (int input = 0; input < 8; ++input)
    square[input] = load<uint64_t>(words + input * input_words);
  swap_corners<4>(square, 0x00000000ffffffff);
  swap_corners<2>(square, 0x0000ffff0000ffff);
  swap_corners<1>(square, 0x00ff00ff00ff00ff);
#pragma GCC unroll 16
  for (int nibble = 0; nibble < 16; ++nibble) {
    const int output = nibble / 8 * 8 + kAwqOutputOfNibble[nibble % 8];
    if (output >= output_count) continue;
    store(codes + output * row_codes, (square[nibble / 2] >> (nibble % 2 * 4)) & kLowNibbles);
  }
}

// The transposing loops go a cache line of codes at a time.
constexpr int kLineCodes = 64;

void read_awq(const QuantisedTensor& tensor, const Tile tile, uint8_t* codes, Arena& scratch) {
  const int64_t input_words = ceil_div(tile.row_count, 8);
  const uint32_t* const words =
      read_words(tensor, *tensor.codes,
                 {tile.first_column, tile.column_count, tile.first_row / 8, input_words}, scratch);
  for (int line = 0; line < tile.column_count; line += kLineCodes) {
    const int line_end = std::min(line + kLineCodes, tile.column_count);
    for (int row = 0; row < tile.row_count; row += 16) {
      for (int column = line; column < line_end; column += 8) {
        unpack_awq_square(words + column * input_words + row / 8, input_words,
                          codes + int64_t{row} * tile.column_count + column, tile.column_count,
                          tile.row_count - row);
      }
    }
  }
}

template <int kWordCodes>
void read_gptq(const QuantisedTensor& tensor, const Tile tile, uint8_t* codes, Arena& scratch) {
  const int row_words = tile.column_count / kWordCodes;
  const uint32_t* const words = read_words(
      tensor, *tensor.codes,
      {tile.first_column / kWordCodes, row_words, tile.first_row, tile.row_count}, scratch);
  constexpr int kLineWords = kLineCodes / kWordCodes;
  for (int line = 0; line < row_words; line += kLineWords) {
    const int line_end = std::min(line + kLineWords, row_words);
    for (int row = 0; row < tile.row_count; ++row) {
      uint8_t* const row_codes = codes + int64_t{row} * tile.column_count;
      for (int64_t at = line; at < line_end; ++at) {
        const uint32_t word = words[at * tile.row_count + row];
        if constexpr (kWordCodes == 8) {
          store(row_codes + at * kWordCodes, spread_nibbles(word));
        } else {
          store(row_codes + at * kWordCodes, word);
        }
      }
    }
  }
}

void read_nibble_rows(const QuantisedTensor& tensor, const Tile& tile, uint8_t* codes,
                      Arena& scratch) {
  const Block block{tile.first_row, tile.row_count, tile.first_column / 8, tile.column_count / 8};
  const uint32_t* const words = read_words(tensor, *tensor.codes, block, scratch);
  const int64_t count = block.row_count * block.column_count;
  for (int64_t at = 0; at < count; ++at) store(codes + 8 * at, spread_nibbles(words[at]));
}

// A NaN has all of its lower seven bits set, so adding 1 to them carries into the eighth.
bool has_fp8_nan(std::span<const uint8_t> codes) {
  uint64_t carries = 0;
  size_t at = 0;
  for (; at + 8 <= codes.size(); at += 8) {
    carries |= (load<uint64_t>(&codes[at]) & (0x7f * kEachByte)) + kEachByte;
  }
  for (; at < codes.size(); ++at) carries |= (codes[at] & 0x7fU) + 1;
  return (carries & (0x80 * kEachByte)) != 0;
}

constexpr const char* kDamaged = "\n  the checkpoint is damaged: download it again, or use another";

}  // namespace

void read_codes(const QuantisedTensor& tensor, const Tile& tile, uint8_t* codes, Arena& scratch) {
  const Arena::Scope scope(scratch);
  const Coding& coding = tensor.coding;
  if (coding.packing == Packing::kAwq) {
    read_awq(tensor, tile, codes, scratch);
  } else if (coding.packing == Packing::kGptq) {
    (coding.bits == 4 ? read_gptq<8> : read_gptq<4>)(tensor, tile, codes, scratch);
  } else if (coding.bits == 4) {
    read_nibble_rows(tensor, tile, codes, scratch);
  } else {
    const std::span all(codes, int64_t{tile.row_count} * tile.column_count);
    tensor.checkpoint->read_bytes(*tensor.codes,
                                  int64_t{tile.first_row} * tensor.columns + tile.first_column,
                                  std::as_writable_bytes(all), {tile.column_count, tensor.columns});
    if (coding.packing == Packing::kFp8 && has_fp8_nan(all)) {
      tensor.reject(*tensor.codes, fmt::format("holds a NaN{}", kDamaged));
    }
  }
}

TileGroups::TileGroups(const QuantisedTensor& tensor, const Tile& tile, Arena& scratch)
    : tensor_(tensor),
      tile_(tile),
      first_group_(tile.first_column / tensor.coding.group_columns),
      group_count_(ceil_div(tile.first_column + tile.column_count, tensor.coding.group_columns) -
                   first_group_),
      code_mask_((1U << tensor.coding.bits) - 1) {
  read_scales(scratch);
  if (tensor.coding.stores_zeros) {
    read_zeros(scratch);
  } else if (tensor.coding.packing != Packing::kFp8) {
    fixed_zero_ = static_cast<float>(1 << (tensor.coding.bits - 1));
  }
}

void TileGroups::read_scales(Arena& scratch) {
  const int group_rows = tensor_.coding.group_rows;
  const int first_row = tile_.first_row / group_rows;
  const int row_count = ceil_div(tile_.first_row + tile_.row_count, group_rows) - first_row;
  const bool is_transposed = tensor_.is_transposed();
  const int64_t count = int64_t{row_count} * group_count_;
  scales_ = scratch.take<float>(count);
  scale_stride_ = is_transposed ? row_count : 1;
  const Block block = is_transposed ? Block{first_group_, group_count_, first_row, row_count}
                                    : Block{first_row, row_count, first_group_, group_count_};
  const int64_t stored_columns = is_transposed ? tensor_.rows : tensor_.group_count();
  tensor_.checkpoint->read_floats(*tensor_.scales,
                                  block.first_row * stored_columns + block.first_column,
                                  std::span(scales_, count), {block.column_count, stored_columns});
  for (const float scale : std::span(scales_, count)) {
    if (std::isfinite(scale)) continue;
    tensor_.reject(*tensor_.scales, fmt::format("holds a scale of {}{}", scale, kDamaged));
  }
}

void TileGroups::read_zeros(Arena& scratch) {
  const int word_codes = 32 / tensor_.coding.bits;
  const int first_word = tile_.first_row / word_codes;
  const int word_count = ceil_div(tile_.row_count, word_codes);
  const bool is_transposed = tensor_.is_transposed();
  zero_stride_ = is_transposed ? word_count : 1;
  zero_words_ =
      read_words(tensor_, *tensor_.zeros,
                 is_transposed ? Block{first_group_, group_count_, first_word, word_count}
                               : Block{first_word, word_count, first_group_, group_count_},
                 scratch);
  // GPTQModel lowers whole words, so a zero of 0 borrows from the next one. Adding undoes that.
  if (tensor_.coding.lowers_zeros) zeros_addend_ = ~0U / code_mask_;
}

TileGroups::Row::Row(const TileGroups& groups, int row) : groups_(groups) {
  const Coding& coding = groups.tensor_.coding;
  const int first_row = groups.tile_.first_row;
  const int64_t row_stride = groups.tensor_.is_transposed() ? 1 : groups.group_count_;
  scales_ = groups.scales_ +
            ((first_row + row) / coding.group_rows - first_row / coding.group_rows) * row_stride;
  if (groups.zero_words_ == nullptr) return;
  const int word_codes = 32 / coding.bits;
  const int place = row % word_codes;
  zero_words_ = groups.zero_words_ + row / word_codes * row_stride;
  shift_ = coding.bits * (coding.packing == Packing::kAwq ? kAwqNibbleOfOutput[place] : place);
}

int64_t tile_scratch_row_bytes(const QuantisedTensor& tensor, int column_count) {
  const bool is_read_in_place = tensor.coding.bits == 8 && !tensor.is_transposed();
  const int64_t groups = ceil_div(column_count, tensor.coding.group_columns) + 1;
  return (is_read_in_place ? 0 : int64_t{column_count} * tensor.coding.bits / 8) +
         groups * int64_t{sizeof(float) + sizeof(uint8_t)};
}

}  // namespace plimsoll
