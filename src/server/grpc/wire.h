#pragma once

// As much of protobuf's wire format as it takes to find and to place tensors without copying them.

#include <cstdint>
#include <string>
#include <string_view>

#include "base/error.h"

namespace plimsoll::grpc {

enum class WireType { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

struct WireField {
  uint64_t number = 0;
  WireType type{};
  std::string_view value;  // without the tag and a length
  std::string_view whole;

  bool is_delimited(uint64_t wanted) const {
    return number == wanted && type == WireType::kDelimited;
  }
};

[[noreturn]] inline void refuse_malformed() {
  fail_input("the request is not a valid message for this method");
}

// These take from the front of `bytes`, and throw if it is malformed.

inline uint64_t take_varint(std::string_view& bytes) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    value |= static_cast<uint64_t>(byte & 0x7f) << shift;
    if (byte < 0x80) return value;
  }
  refuse_malformed();
}

inline std::string_view take_bytes(std::string_view& bytes, uint64_t count) {
  if (count > bytes.size()) refuse_malformed();
  const std::string_view taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return taken;
}

inline WireField take_field(std::string_view& bytes) {
  const std::string_view start = bytes;
  const uint64_t tag = take_varint(bytes);
  WireField field{tag >> 3, static_cast<WireType>(tag & 7), bytes};
  if (field.type == WireType::kVarint) {
    take_varint(bytes);
    field.value.remove_suffix(bytes.size());
  } else if (field.type == WireType::kDelimited) {
    const uint64_t length = take_varint(bytes);
    field.value = take_bytes(bytes, length);
  } else if (field.type == WireType::kFixed32 || field.type == WireType::kFixed64) {
    field.value = take_bytes(bytes, field.type == WireType::kFixed32 ? 4 : 8);
  } else {
    refuse_malformed();
  }
  field.whole = start.substr(0, start.size() - bytes.size());
  return field;
}

// What goes before the value of a field of bytes, or of a message.
inline std::string delimited_head(uint64_t number, uint64_t value_bytes) {
  std::string head;
  for (uint64_t value : {number << 3 | static_cast<uint64_t>(WireType::kDelimited), value_bytes}) {
    for (; value >= 0x80; value >>= 7) head += static_cast<char>(value | 0x80);
    head += static_cast<char>(value);
  }
  return head;
}

}  // namespace plimsoll::grpc
