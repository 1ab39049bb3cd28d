#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "base/any_device.h"

namespace plimsoll {

enum class ElementType : uint8_t {
  kBool,
  kUint8,
  kUint16,
  kUint32,
  kUint64,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kFloat16,
  kFloat32,
  kFloat64,
};

PLIMSOLL_ANY_DEVICE constexpr int element_bytes(ElementType type) {
  switch (type) {
    case ElementType::kBool:
    case ElementType::kUint8:
    case ElementType::kInt8:
      return 1;
    case ElementType::kUint16:
    case ElementType::kInt16:
    case ElementType::kFloat16:
      return 2;
    case ElementType::kUint32:
    case ElementType::kInt32:
    case ElementType::kFloat32:
      return 4;
    default:
      return 8;
  }
}

// As KServe spells it: "UINT8", "FP32".
constexpr std::string_view element_type_name(ElementType type) {
  constexpr std::string_view kNames[] = {"BOOL",  "UINT8", "UINT16", "UINT32", "UINT64", "INT8",
                                         "INT16", "INT32", "INT64",  "FP16",   "FP32",   "FP64"};
  return kNames[static_cast<int>(type)];
}

struct TensorShape {
  ElementType type = ElementType::kUint8;
  std::vector<int64_t> extents;

  bool operator==(const TensorShape&) const = default;

  // Whoever reads extents from outside makes sure that this cannot overflow.
  int64_t bytes() const {
    int64_t total = element_bytes(type);
    for (const int64_t extent : extents) total *= extent;
    return total;
  }
};

// Row-major, little-endian elements at any alignment, which someone else owns.
struct TensorView {
  TensorShape shape;
  std::string_view bytes;
};

}  // namespace plimsoll
