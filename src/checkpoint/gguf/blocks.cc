#include "checkpoint/gguf/blocks.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "base/half.h"

namespace plimsoll::gguf {
namespace {

constexpr int kColumns = CodeGroup::kColumns;
constexpr int kHalf = kColumns / 2;

float half_at(const uint8_t* bytes) {
  uint16_t bits = 0;
  std::memcpy(&bits, bytes, sizeof bits);
  return half_to_float(bits);
}

// Codes are gathered in a local array, which aliases nothing, so that the loops vectorise.
template <typename CodeAt>
void fill(CodeGroup& group, float scale, CodeAt code_at) {
  std::array<uint8_t, kColumns> codes;
  for (int at = 0; at < kColumns; ++at) codes[at] = static_cast<uint8_t>(code_at(at));
  group = {codes, {scale, scale}, 0};
}

// The low nibbles are the first 16 columns, and the high ones the rest.
void fill_from_nibbles(CodeGroup& group, float scale, const uint8_t* nibbles) {
  std::array<uint8_t, kColumns> codes;
  for (int at = 0; at < kHalf; ++at) {
    codes[at] = nibbles[at] & 15;
    codes[kHalf + at] = nibbles[at] >> 4;
  }
  group = {codes, {scale, scale}, 0};
}

// A scale, and 16 bytes of nibbles.
void unpack_q4_0(const uint8_t* block, int /*index*/, CodeGroup& group) {
  fill_from_nibbles(group, half_at(block), block + 2);
}

// A scale, 32 fifth bits, and the nibbles.
void unpack_q5_0(const uint8_t* block, int /*index*/, CodeGroup& group) {
  uint32_t fifths = 0;
  std::memcpy(&fifths, block + 2, sizeof fifths);
  fill_from_nibbles(group, half_at(block), block + 6);
  for (int at = 0; at < kColumns; ++at) group.codes[at] |= ((fifths >> at) & 1) << 4;
}

// A scale, and 32 signed bytes.
void unpack_q8_0(const uint8_t* block, int /*index*/, CodeGroup& group) {
  fill(group, half_at(block), [&](int at) { return block[2 + at] ^ 0x80; });
}

// Q4_K and Q5_K start with two units, and 12 bytes that give each group six bits of scale and six
// of minimum. The last four groups keep their upper bits in the bytes of the first four.
void set_scale_and_minimum(const uint8_t* block, int index, CodeGroup& group) {
  const uint8_t* const bytes = block + 4 + index % 4;
  const int scale = index < 4 ? bytes[0] & 63 : (bytes[8] & 15) | (bytes[0] >> 6 << 4);
  const int minimum = index < 4 ? bytes[4] & 63 : (bytes[8] >> 4) | (bytes[4] >> 6 << 4);
  group.scales.fill(half_at(block) * static_cast<float>(scale));
  group.minimum = half_at(block + 2) * static_cast<float>(minimum);
}

// Two groups share 32 bytes of nibbles.
void unpack_q4_k(const uint8_t* block, int index, CodeGroup& group) {
  const uint8_t* const nibbles = block + 16 + ptrdiff_t{index / 2} * kColumns;
  fill(group, 0, [&](int at) { return (nibbles[at] >> (index % 2 * 4)) & 15; });
  set_scale_and_minimum(block, index, group);
}

// Before the nibbles, each of 32 bytes has a fifth bit for every group.
void unpack_q5_k(const uint8_t* block, int index, CodeGroup& group) {
  const uint8_t* const fifths = block + 16;
  const uint8_t* const nibbles = block + 48 + ptrdiff_t{index / 2} * kColumns;
  fill(group, 0, [&](int at) {
    return ((nibbles[at] >> (index % 2 * 4)) & 15) | (((fifths[at] >> index) & 1) << 4);
  });
  set_scale_and_minimum(block, index, group);
}

// 128 bytes of nibbles, 64 of upper pairs of bits, 16 signed scales, and their unit. Four groups
// share 64 of the first and 32 of the second.
void unpack_q6_k(const uint8_t* block, int index, CodeGroup& group) {
  const ptrdiff_t side = index / 4;
  const int place = index % 4;
  const uint8_t* const nibbles = block + (2 * side + place % 2) * kColumns;
  const uint8_t* const pairs = block + 128 + side * kColumns;
  fill(group, 0, [&](int at) {
    return ((nibbles[at] >> (place / 2 * 4)) & 15) | (((pairs[at] >> (2 * place)) & 3) << 4);
  });
  const float unit = half_at(block + 208);
  for (int half = 0; half < 2; ++half) {
    group.scales[half] =
        unit * static_cast<float>(static_cast<int8_t>(block[192 + 2 * index + half]));
  }
}

constexpr auto kTypes = std::to_array<TensorType>({
    {0, "F32", 1, 4},
    {1, "F16", 1, 2},
    {30, "BF16", 1, 2},
    {8, "Q8_0", 32, 34, 8, 128, false, 32, unpack_q8_0},
    {2, "Q4_0", 32, 18, 4, 8, false, 32, unpack_q4_0},
    {6, "Q5_0", 32, 22, 5, 16, false, 32, unpack_q5_0},
    {12, "Q4_K", 256, 144, 4, 0, true, 32, unpack_q4_k},
    {13, "Q5_K", 256, 176, 5, 0, true, 32, unpack_q5_k},
    {14, "Q6_K", 256, 210, 6, 32, false, 16, unpack_q6_k},
});

constexpr auto kOtherNames = std::to_array<std::pair<uint32_t, std::string_view>>({
    {3, "Q4_1"},    {7, "Q5_1"},     {9, "Q8_1"},    {10, "Q2_K"},    {11, "Q3_K"},
    {15, "Q8_K"},   {16, "IQ2_XXS"}, {17, "IQ2_XS"}, {18, "IQ3_XXS"}, {19, "IQ1_S"},
    {20, "IQ4_NL"}, {21, "IQ3_S"},   {22, "IQ2_S"},  {23, "IQ4_XS"},  {24, "I8"},
    {25, "I16"},    {26, "I32"},     {27, "I64"},    {28, "F64"},     {29, "IQ1_M"},
    {34, "TQ1_0"},  {35, "TQ2_0"},   {39, "MXFP4"},  {40, "NVFP4"},   {41, "Q1_0"},
});

}  // namespace

void CodeGroup::decode(int zero, float* weights) const {
  const CodeGroup own = *this;  // which `weights` cannot alias
  for (int half = 0; half < 2; ++half) {
    for (int at = 0; at < kHalf; ++at) {
      weights[half * kHalf + at] =
          static_cast<float>(own.codes[half * kHalf + at] - zero) * own.scales[half] - own.minimum;
    }
  }
}

const TensorType* find_type(uint32_t id) {
  const auto* const found = std::ranges::find(kTypes, id, &TensorType::id);
  return found == kTypes.end() ? nullptr : found;
}

const TensorType* find_type(std::string_view name) {
  const auto* const found = std::ranges::find(kTypes, name, &TensorType::name);
  return found == kTypes.end() ? nullptr : found;
}

std::string type_name(uint32_t id) {
  if (const TensorType* const type = find_type(id)) return std::string(type->name);
  for (const auto& [other, name] : kOtherNames) {
    if (other == id) return std::string(name);
  }
  return fmt::format("type {}", id);
}

std::string readable_type_names() {
  std::string names;
  for (const TensorType& type : kTypes) {
    names += fmt::format("{}{}", names.empty() ? "" : ", ", type.name);
  }
  return names;
}

}  // namespace plimsoll::gguf
