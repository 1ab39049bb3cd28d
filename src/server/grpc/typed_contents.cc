#include "server/grpc/typed_contents.h"

#include <array>
#include <limits>

#include "server/grpc/wire.h"

namespace plimsoll::grpc {
namespace {

struct Layout {
  ElementType type;
  uint64_t field;
  std::string_view field_name;
  WireType wire = WireType::kVarint;
  int64_t lowest = std::numeric_limits<int64_t>::min();
  int64_t highest = std::numeric_limits<int64_t>::max();
};

template <typename Integer>
constexpr Layout narrow(ElementType type, uint64_t field, std::string_view field_name) {
  return {type,
          field,
          field_name,
          WireType::kVarint,
          std::numeric_limits<Integer>::min(),
          std::numeric_limits<Integer>::max()};
}

constexpr auto kLayouts = std::to_array<Layout>({
    narrow<bool>(ElementType::kBool, 1, "bool_contents"),
    narrow<int8_t>(ElementType::kInt8, 2, "int_contents"),
    narrow<int16_t>(ElementType::kInt16, 2, "int_contents"),
    narrow<int32_t>(ElementType::kInt32, 2, "int_contents"),
    {ElementType::kInt64, 3, "int64_contents"},
    narrow<uint8_t>(ElementType::kUint8, 4, "uint_contents"),
    narrow<uint16_t>(ElementType::kUint16, 4, "uint_contents"),
    narrow<uint32_t>(ElementType::kUint32, 4, "uint_contents"),
    {ElementType::kUint64, 5, "uint64_contents"},
    {ElementType::kFloat32, 6, "fp32_contents", WireType::kFixed32},
    {ElementType::kFloat64, 7, "fp64_contents", WireType::kFixed64},
});

const Layout& layout_of(const InferInput& input) {
  for (const Layout& layout : kLayouts) {
    if (element_type_name(layout.type) == input.datatype) return layout;
  }
  fail_input(
      "input '{}' has the datatype '{}', which cannot be sent as contents; use raw_input_contents",
      input.name, input.datatype);
}

// Calls `take` with the little-endian bytes of each element, or of a run of them.
template <typename Take>
void read_elements(const InferInput& input, std::string_view contents, Take take) {
  const Layout& layout = layout_of(input);
  const size_t width = element_bytes(layout.type);
  while (!contents.empty()) {
    const WireField field = take_field(contents);
    if (field.number != layout.field) {
      fail_input("input '{}' is {}, so its values go in {} and in no other field", input.name,
                 input.datatype, layout.field_name);
    }
    if (field.type != layout.wire && field.type != WireType::kDelimited) refuse_malformed();
    if (layout.wire != WireType::kVarint) {
      if (field.value.size() % width != 0) refuse_malformed();
      take(field.value);
      continue;
    }
    for (std::string_view rest = field.value; !rest.empty();) {
      const auto value = static_cast<int64_t>(take_varint(rest));
      if (value < layout.lowest || value > layout.highest) {
        fail_input("input '{}' holds {}, which is not a {}", input.name, value, input.datatype);
      }
      take(std::string_view(reinterpret_cast<const char*>(&value), width));
    }
  }
}

}  // namespace

int64_t decoded_contents_bytes(const InferInput& input, std::string_view contents) {
  int64_t total = 0;
  read_elements(input, contents, [&](std::string_view bytes) { total += std::ssize(bytes); });
  return total;
}

std::string decode_contents(const InferInput& input, std::string_view contents, int64_t bytes) {
  std::string elements;
  elements.reserve(bytes);
  read_elements(input, contents, [&](std::string_view more) { elements += more; });
  return elements;
}

}  // namespace plimsoll::grpc
