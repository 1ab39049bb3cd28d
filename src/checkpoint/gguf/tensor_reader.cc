#include <cmath>
#include <cstring>

#include "base/bf16.h"
#include "base/half.h"
#include "checkpoint/gguf/tensors.h"

namespace plimsoll::gguf {
namespace {

constexpr int64_t kGroupColumns = CodeGroup::kColumns;

template <typename Stored, typename ToFloat>
void convert(const uint8_t* bytes, std::span<float> values, ToFloat to_float) {
  constexpr size_t kLanes = 16;  // at -O2, g++ vectorises only loops of a fixed length
  std::array<Stored, kLanes> stored{};
  std::array<float, kLanes> floats;
  const auto convert_lanes = [&](size_t at, size_t count) {
    std::memcpy(stored.data(), bytes + at * sizeof(Stored), count * sizeof(Stored));
    for (size_t lane = 0; lane < kLanes; ++lane) floats[lane] = to_float(stored[lane]);
    std::memcpy(&values[at], floats.data(), count * sizeof(float));
  };
  size_t at = 0;
  for (; at + kLanes <= values.size(); at += kLanes) convert_lanes(at, kLanes);
  if (at < values.size()) convert_lanes(at, values.size() - at);
}

}  // namespace

const uint8_t* TensorReader::blocks_at(int64_t row, int64_t stored_column, int64_t size_bytes) {
  if (row != row_) {
    PLIMSOLL_CHECK(row >= 0 && row < tensor_.rows());
    row_ = row;
    row_offset_bytes_ = tensor_.listed.file_offset_bytes +
                        tensor_.row_order.stored_place(row) * tensor_.row_bytes();
  }
  const TensorType& type = *tensor_.type;
  const int64_t block = stored_column >> std::countr_zero<unsigned>(type.block_columns);
  return window_.bytes_at(row_offset_bytes_ + block * type.block_bytes, size_bytes);
}

void TensorReader::read_group(int64_t row, int64_t first_column, CodeGroup& group) {
  const TensorType& type = *tensor_.type;
  const int64_t column = tensor_.column_order.changes_order()
                             ? tensor_.column_order.stored_place(first_column)
                             : first_column;
  type.unpack(blocks_at(row, column, type.block_bytes),
              static_cast<int>((column & (type.block_columns - 1)) / kGroupColumns), group);
  // No weight comes near this. Below it fp16 holds every offset, Q5_0's 16 steps too.
  const float reach = (std::abs(group.scales[0]) + std::abs(group.scales[1])) * 8;
  if (!(reach + std::abs(group.minimum) <= kLargestHalf)) {
    reject("has a scale that is NaN, infinite or absurdly large");
  }
}

void TensorReader::read_plain(int64_t row, int64_t first_column, std::span<float> values) {
  const Transposition& order = tensor_.column_order;
  const TensorType& type = *tensor_.type;
  while (!values.empty()) {
    int64_t count = std::min(std::ssize(values), Window::kBytes / type.block_bytes);
    if (order.changes_order()) count = std::min(count, order.unit - first_column % order.unit);
    const uint8_t* const bytes =
        blocks_at(row, order.stored_place(first_column), count * type.block_bytes);
    const std::span<float> part = values.first(count);
    if (type.name == "F16") {
      convert<uint16_t>(bytes, part, [](uint16_t half) { return half_to_float(half); });
    } else if (type.name == "BF16") {
      convert<Bf16>(bytes, part, [](Bf16 value) { return to_float(value); });
    } else {
      std::memcpy(part.data(), bytes, part.size_bytes());
    }
    first_column += count;
    values = values.subspan(count);
  }
}

void TensorReader::read_floats(int64_t row, int64_t first_column, std::span<float> values) {
  PLIMSOLL_CHECK(first_column >= 0 && first_column + std::ssize(values) <= tensor_.columns());
  if (!tensor_.type->is_quantised()) read_plain(row, first_column, values);
  for (int64_t at = 0; tensor_.type->is_quantised() && at < std::ssize(values);) {
    const int64_t lead = (first_column + at) % kGroupColumns;
    const int64_t count = std::min(kGroupColumns - lead, std::ssize(values) - at);
    CodeGroup group;
    read_group(row, first_column + at - lead, group);
    if (count == kGroupColumns) {
      group.decode(tensor_.type->zero, &values[at]);
    } else {
      std::array<float, kGroupColumns> weights;
      group.decode(tensor_.type->zero, weights.data());
      std::copy_n(&weights[lead], count, &values[at]);
    }
    at += count;
  }
  if (tensor_.change == ValueChange::kNone) return;
  for (float& value : values) {
    const bool is_decay = tensor_.change == ValueChange::kNegatedExponential;
    if (is_decay && !(value <= 0)) reject("has a decay that is not negative");
    value = is_decay ? std::log(-value) : value - 1;
  }
}

void TensorReader::reject(std::string_view problem) const {
  fail_input("{}: the tensor {} {}\n  the file is damaged: download it again, or use another",
             window_.file().path().string(), tensor_.listed.name, problem);
}

}  // namespace plimsoll::gguf
