#include "image/webp_lossless.h"

#include <algorithm>
#include <array>
#include <span>

#include "base/arithmetic.h"
#include "base/byte_size.h"
#include "image/codec.h"

// The format is that of RFC 9649, section 3.

namespace plimsoll::image {
namespace {

constexpr int kLiterals = 256;
constexpr int kLengthSymbols = 24;
constexpr int kDistanceSymbols = 40;
constexpr int kMostCacheBits = 11;
constexpr int kMostSymbols = kLiterals + kLengthSymbols + (1 << kMostCacheBits);
constexpr int kMostCodeBits = 15;

void require(bool is_valid) {
  if (!is_valid) fail_damaged(ImageFormat::kWebp, "its lossless stream is not valid");
}

class BitReader {
 public:
  explicit BitReader(std::string_view bytes) : bytes_(ImageFormat::kWebp, bytes) {}

  int64_t left_bits() const { return 8 * std::ssize(bytes_.rest()) + held_bits_; }

  int read(int count) {
    for (; held_bits_ < count; held_bits_ += 8) held_ |= uint32_t{bytes_.byte()} << held_bits_;
    const int value = static_cast<int>(held_ & ((1U << count) - 1));
    held_ >>= count;
    held_bits_ -= count;
    return value;
  }

 private:
  ByteReader bytes_;
  uint32_t held_ = 0;
  int held_bits_ = 0;
};

// A canonical Huffman code, read a bit at a time: only small side images pass through it.
class PrefixCode {
 public:
  explicit PrefixCode(std::span<const uint8_t> lengths) {
    for (int length = 1; length <= kMostCodeBits; ++length) {
      for (size_t symbol = 0; symbol < lengths.size(); ++symbol) {
        if (lengths[symbol] != length) continue;
        symbols_[symbol_count_++] = static_cast<uint16_t>(symbol);
        ++counts_[length];
      }
    }
    require(symbol_count_ > 0);
  }

  int read(BitReader& bits) const {
    if (symbol_count_ == 1) return symbols_[0];
    int rank = 0;  // among the codes of this length
    int shorter_codes = 0;
    for (int length = 1;; ++length) {
      require(length <= kMostCodeBits);
      rank = 2 * rank + bits.read(1);
      if (rank < counts_[length]) return symbols_[shorter_codes + rank];
      rank -= counts_[length];
      shorter_codes += counts_[length];
    }
  }

 private:
  std::array<uint16_t, kMostSymbols> symbols_{};
  std::array<int, kMostCodeBits + 1> counts_{};
  int symbol_count_ = 0;
};

void read_code_lengths(BitReader& bits, std::span<uint8_t> lengths) {
  constexpr std::array kOrder = {17, 18, 0, 1, 2, 3, 4, 5, 16, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  std::array<uint8_t, kOrder.size()> length_lengths{};
  for (const int symbol : std::span(kOrder).first(4 + bits.read(4))) {
    length_lengths[symbol] = static_cast<uint8_t>(bits.read(3));
  }
  const PrefixCode length_code(length_lengths);

  size_t steps_left = lengths.size();
  if (bits.read(1) != 0) steps_left = 2 + bits.read(2 + 2 * bits.read(3));
  uint8_t last_used = 8;
  for (; !lengths.empty() && steps_left > 0; --steps_left) {
    const int symbol = length_code.read(bits);
    uint8_t length = 0;
    size_t repeats = 1;
    if (symbol <= kMostCodeBits) {
      length = static_cast<uint8_t>(symbol);
      if (length != 0) last_used = length;
    } else if (symbol == 16) {
      length = last_used;
      repeats = 3 + bits.read(2);
    } else {
      repeats = symbol == 17 ? 3 + bits.read(3) : 11 + bits.read(7);
    }
    require(repeats <= lengths.size());
    std::ranges::fill(lengths.first(repeats), length);
    lengths = lengths.subspan(repeats);
  }
}

PrefixCode read_code(BitReader& bits, int alphabet_size) {
  std::array<uint8_t, kMostSymbols> lengths{};
  const std::span alphabet = std::span(lengths).first(alphabet_size);
  if (bits.read(1) != 0) {
    const bool has_two_symbols = bits.read(1) != 0;
    lengths[bits.read(bits.read(1) != 0 ? 8 : 1)] = 1;
    if (has_two_symbols) lengths[bits.read(8)] = 1;
  } else {
    read_code_lengths(bits, alphabet);
  }
  return PrefixCode(alphabet);
}

int read_cache_entries(BitReader& bits) {
  if (bits.read(1) == 0) return 0;
  const int cache_bits = bits.read(4);
  require(cache_bits >= 1 && cache_bits <= kMostCacheBits);
  return 1 << cache_bits;
}

// A copy's length or distance.
int read_amount(BitReader& bits, int symbol) {
  if (symbol < 4) return symbol + 1;
  const int extra_bits = (symbol - 2) / 2;
  return ((2 + symbol % 2) << extra_bits) + bits.read(extra_bits) + 1;
}

// Passes over a side image, and returns the largest 16-bit number in its red and green. Copies and
// the cache only repeat earlier pixels, so none has to be kept.
int skip_side_image(BitReader& bits, int64_t pixels) {
  const PrefixCode green = read_code(bits, kLiterals + kLengthSymbols + read_cache_entries(bits));
  const PrefixCode red = read_code(bits, kLiterals);
  const PrefixCode blue = read_code(bits, kLiterals);
  const PrefixCode alpha = read_code(bits, kLiterals);
  const PrefixCode distance = read_code(bits, kDistanceSymbols);
  int largest = 0;
  // Once a step takes no bits, all the others are the same.
  for (int64_t left_bits = -1; pixels > 0 && bits.left_bits() != left_bits;) {
    left_bits = bits.left_bits();
    const int symbol = green.read(bits);
    if (symbol < kLiterals) {
      largest = std::max(largest, red.read(bits) << 8 | symbol);
      blue.read(bits);
      alpha.read(bits);
      --pixels;
    } else if (symbol < kLiterals + kLengthSymbols) {
      pixels -= read_amount(bits, symbol - kLiterals);
      read_amount(bits, distance.read(bits));
    } else {
      --pixels;
    }
  }
  return largest;
}

// Of a side image that has one pixel for each block.
int64_t read_block_count(BitReader& bits, ImageSize size) {
  const int block_side = 4 << bits.read(3);
  return ImageSize{ceil_div(size.width, block_side), ceil_div(size.height, block_side)}.pixels();
}

}  // namespace

int64_t lossless_webp_work_bytes(std::string_view stream, ImageSize size) {
  enum Transform { kPredictor, kColour, kSubtractGreen, kPalette };
  constexpr int kCachedRows = 17;
  int64_t held_pixels = int64_t{size.width} * kCachedRows;

  BitReader bits(stream);
  std::array<bool, 4> is_used{};
  while (bits.read(1) != 0) {
    const int transform = bits.read(2);
    require(!is_used[transform]);
    is_used[transform] = true;
    if (transform == kPredictor || transform == kColour) {
      const int64_t blocks = read_block_count(bits, size);
      skip_side_image(bits, blocks);
      held_pixels += blocks;
    } else if (transform == kPalette) {
      const int colours = bits.read(8) + 1;
      skip_side_image(bits, colours);
      size.width = ceil_div(size.width, colours > 16 ? 1 : colours > 4 ? 2 : colours > 2 ? 4 : 8);
    }
  }
  held_pixels += size.pixels();

  const int cache_entries = read_cache_entries(bits);
  int64_t code_sets = 1;
  if (bits.read(1) != 0) {
    const int64_t blocks = read_block_count(bits, size);
    code_sets += skip_side_image(bits, blocks);
    held_pixels += blocks;
  }
  // libwebp reserves up to 2,960 entries a set besides those of the cache, and as much again if
  // they fill up.
  const int64_t set_bytes = 2 * 4 * (2960 + int64_t{cache_entries}) + kKiB;
  return 128 * kKiB + 4 * held_pixels + code_sets * set_bytes;
}

}  // namespace plimsoll::image
