#pragma once

// A warp fetches one head's keys and values in a page straight to registers. Lane 4r + c gets
//   of the keys of tokens r and r + 8: every fourth piece of 16 bytes, from piece c
//   of the values of tokens 2c, 2c + 1, 2c + 8 and 2c + 9: every eighth piece, from piece r.

#include "device/cuda/kernel_tools.cuh"

namespace plimsoll::gpu {

template <int kWords>
struct alignas(4 * kWords) Words {
  uint32_t at[kWords];
};

// The tokens of a page that a row sees; the others may hold NaN. Either end may lie outside it.
struct TokenRange {
  int first;
  int last;

  __device__ bool is_empty() const { return last < 0; }
  __device__ bool has(int token) const { return token >= first && token <= last; }
  __device__ int nearest(int token) const { return min(max(token, first), last); }
};

// In place of an unseen token it reads a seen one.
template <int kBytes>
class PageOperands {
 public:
  static constexpr int kTokenBytes = kBytes;
  static constexpr int kKeyPieces = kTokenBytes / (kLanesPerRow * 16);
  static constexpr int kValuePieceBytes = std::min(16, kTokenBytes / kTileRows);
  static constexpr int kValuePieces = kTokenBytes / (kTileRows * kValuePieceBytes);
  using KeyPiece = Words<4>;
  using ValuePiece = Words<kValuePieceBytes / 4>;

  __device__ static int key_token(int half) { return half * kTileRows + Lane().row; }
  __device__ static int key_byte(int piece) { return (piece * kLanesPerRow + Lane().column) * 16; }
  __device__ static int value_token(int index) {
    return index / 2 * kTileRows + 2 * Lane().column + index % 2;
  }
  __device__ static int value_byte(int piece) {
    return (piece * kTileRows + Lane().row) * kValuePieceBytes;
  }

  __device__ void start_keys(const std::byte* keys, TokenRange range) {
    if (range.is_empty()) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const std::byte* const token = keys + range.nearest(key_token(half)) * kTokenBytes;
#pragma unroll
      for (int piece = 0; piece < kKeyPieces; ++piece)
        stream(token + key_byte(piece), keys_[half][piece]);
    }
  }

  __device__ void start_values(const std::byte* values, TokenRange range) {
    if (range.is_empty()) return;
#pragma unroll
    for (int index = 0; index < 4; ++index) {
      const std::byte* const token = values + range.nearest(value_token(index)) * kTokenBytes;
#pragma unroll
      for (int piece = 0; piece < kValuePieces; ++piece)
        stream(token + value_byte(piece), values_[index][piece]);
    }
  }

  __device__ auto key(int half, int piece) const { return keys_[half][piece]; }
  __device__ auto value(int index, int piece) const { return values_[index][piece]; }

 private:
  // The cache is read once, so it is kept out of L1.
  __device__ static void stream(const std::byte* address, Words<4>& words) {
    asm volatile("ld.global.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3])
                 : "l"(address));
  }
  __device__ static void stream(const std::byte* address, Words<2>& words) {
    asm volatile("ld.global.L1::no_allocate.L2::128B.v2.u32 {%0, %1}, [%2];"
                 : "=r"(words.at[0]), "=r"(words.at[1])
                 : "l"(address));
  }

  KeyPiece keys_[2][kKeyPieces];
  ValuePiece values_[4][kValuePieces];
};

}  // namespace plimsoll::gpu
