#pragma once

// GGUF's tensor types, and how a block of each holds its weights.

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace plimsoll::gguf {

// 32 columns of a row: weight = (code - the type's zero) * scale - minimum.
struct CodeGroup {
  static constexpr int kColumns = 32;

  std::array<uint8_t, kColumns> codes;
  std::array<float, 2> scales;  // of each half; only Q6_K's differ
  float minimum;

  void decode(int zero, float* weights) const;
};

struct TensorType {
  uint32_t id;
  std::string_view name;
  int block_columns;
  int block_bytes;

  // The rest is for quantised types.
  int bits = 0;
  int zero = 0;
  bool has_minimums = false;
  int scale_columns = CodeGroup::kColumns;
  // Gives one of a block's groups.
  void (*unpack)(const uint8_t* block, int index, CodeGroup& group) = nullptr;

  bool is_quantised() const { return unpack != nullptr; }
};

// Null for a type that cannot be read.
const TensorType* find_type(uint32_t id);
const TensorType* find_type(std::string_view name);

// Of any type, such as "IQ2_XS" or "type 99".
std::string type_name(uint32_t id);
// "F32, F16, ..."
std::string readable_type_names();

}  // namespace plimsoll::gguf
