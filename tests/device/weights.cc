#include "device/weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "base/arithmetic.h"

namespace plimsoll {
namespace {

float weight_bound(const Matrix& matrix) {
  return 4 / std::sqrt(static_cast<float>(matrix.columns));
}

bool has_subnormals_only(WeightFormat format, int64_t row) {
  return format == WeightFormat::kFp8Group128 && row % 5 == 3;
}

// Its weights reach about `bound`.
GroupScale random_scale(WeightFormat format, float bound, float largest_code,
                        std::mt19937& random) {
  const float scale = bound / largest_code * (0.5F + static_cast<float>(random() % 4096) / 4096);
  if (has_half_scales(format)) {
    const float signed_scale = random() % 3 == 0 ? -scale : scale;
    const float zero = largest_code * (static_cast<float>(random() % 4096) / 3072 - 0.125F);
    return GroupScale::of_halves(signed_scale, has_offsets(format) ? zero * signed_scale : 0);
  }
  const int zero_count = format == WeightFormat::kInt4Compact ? 64 : code_bits(format) * 32;
  const int zeros[] = {0, zero_count - 1, static_cast<int>(random() % zero_count), zero_count / 2};
  const float zero = static_cast<float>(zeros[random() % 4]) / (code_bits(format) == 4 ? 4.0F : 1);
  if (format == WeightFormat::kInt4Compact) {
    return widen_group_scale(compact_group_scale(GroupScale::of(format, scale, zero)));
  }
  return GroupScale::of(format, random() % 3 == 0 ? -scale : scale, zero);
}

}  // namespace

std::string describe(const Matrix& matrix) {
  return fmt::format("{} x {} in format {}{}{}{}", matrix.rows, matrix.columns,
                     static_cast<int>(matrix.format), matrix.is_reordered ? ", reordered" : "",
                     matrix.is_on_host ? ", on the host" : "",
                     matrix.rounds_inputs ? ", rounding inputs" : "");
}

RandomCodes::RandomCodes(const Matrix& matrix, int distinct_rows)
    : matrix_(matrix),
      distinct_rows_(distinct_rows),
      row_groups_(ceil_div(matrix.columns, group_columns(matrix.format))),
      codes_(distinct_rows_ * matrix.columns),
      column_order_(matrix.columns) {
  const WeightFormat format = matrix.format;
  const bool is_fp8 = format == WeightFormat::kFp8Group128;
  const int code_mask = (1 << code_bits(format)) - 1;
  const std::vector<float> draws = random_floats(std::ssize(codes_), 1, 0, 256);
  const float* draw = draws.data();
  uint8_t* code = codes_.data();
  std::mt19937 random(1);
  for (int64_t row = 0; row < distinct_rows_; ++row) {
    const bool is_tiny = has_subnormals_only(format, row);
    for (int column = 0; column < matrix.columns; ++column, ++code) {
      *code = static_cast<int>(*draw++) & (is_tiny ? 0x87 : code_mask);
      if (is_fp8 && (*code & 0x7f) == 0x7f) --*code;  // NaN
    }
    const float largest = is_tiny ? 0x1p-6F : is_fp8 ? kLargestFp8 : static_cast<float>(code_mask);
    for (int group = 0; group < row_groups_; ++group) {
      const bool repeats = matrix.rounds_inputs && group > 0;
      scales_.push_back(repeats ? GroupScale(scales_.back())
                                : random_scale(format, weight_bound(matrix), largest, random));
    }
  }
  std::iota(column_order_.begin(), column_order_.end(), 0);
  if (matrix.is_reordered) std::ranges::shuffle(column_order_, random);
}

void RandomCodes::write(WeightWriter& writer, const CodedArea& area) const {
  const WeightFormat format = matrix_.format;
  const std::span<std::byte> buffer = std::as_writable_bytes(writer.buffer());
  PLIMSOLL_CHECK(area.bytes(format) <= std::ssize(buffer));
  const size_t scales_bytes = area.row_groups(format) * sizeof(GroupScale);
  for (int64_t row = 0; row < area.row_count; ++row) {
    const int64_t source = (area.first_row + row) % distinct_rows_;
    std::memcpy(&buffer[row * scales_bytes],
                &scales_[source * row_groups_ + area.first_column / group_columns(format)],
                scales_bytes);
    std::memcpy(&buffer[area.codes_offset_bytes(format) + row * area.column_count],
                &codes_[source * matrix_.columns + area.first_column], area.column_count);
  }
  writer.write_coded(matrix_, area);
}

void RandomCodes::write_all(WeightWriter& writer) const {
  const auto most_rows = static_cast<int>(std::ssize(writer.buffer()) / matrix_.columns);
  for (int row = 0; row < matrix_.rows; row += most_rows) {
    write(writer, {row, std::min(most_rows, matrix_.rows - row), 0, matrix_.columns});
  }
  if (!matrix_.is_reordered) return;
  std::ranges::copy(std::as_bytes(std::span(column_order_)),
                    std::as_writable_bytes(writer.buffer()).begin());
  writer.write_column_order(matrix_);
}

std::vector<double> RandomCodes::decoded() const {
  std::vector<double> values(codes_.size());
  const int group_size = group_columns(matrix_.format);
  const int32_t* const order = column_order_.data();
  const uint8_t* code = codes_.data();
  for (int64_t row = 0; row < distinct_rows_; ++row) {
    double* const row_values = &values[row * matrix_.columns];
    const GroupScale* const scales = &scales_[row * row_groups_];
    for (int column = 0; column < matrix_.columns; ++column) {
      row_values[order[column]] =
          decode_weight(matrix_.format, *code++, scales[column / group_size]);
    }
  }
  return values;
}

Weights random_weights(Rig& rig, const Matrix& shape, int distinct_rows) {
  const Matrix matrix = rig.allocate(shape);
  if (distinct_rows == 0) distinct_rows = matrix.rows;
  if (is_coded(matrix.format)) {
    const RandomCodes codes(matrix, distinct_rows);
    codes.write_all(rig.writer());
    return {matrix, codes.decoded()};
  }
  const float bound = weight_bound(matrix);
  const std::vector<Bf16> distinct =
      random_bf16(int64_t{distinct_rows} * matrix.columns, 1, -bound, bound);
  std::vector<Bf16> values;
  for (int row = 0; row < matrix.rows; row += distinct_rows) {
    values.insert(values.end(), distinct.begin(), distinct.end());
  }
  rig.write(matrix, values);
  return {matrix, to_doubles(distinct)};
}

std::vector<double> embedded_rows(Rig& rig, const Matrix& table) {
  const Rig::Scope scope(rig);
  Batch batch = prompt_batch(table.rows);
  std::iota(batch.tokens.begin(), batch.tokens.end(), 0);
  const int64_t count = int64_t{table.rows} * table.columns;
  const EmbedOp op{table, table.rows, rig.poisoned<Bf16>(count)};
  rig.step(batch, [&] { rig.stream().run(op); });
  return to_doubles(rig.download(op.output, count));
}

}  // namespace plimsoll
