#pragma once

// Random weights of every format, and what they stand for.

#include "device/rig.h"

namespace plimsoll {

inline constexpr WeightFormat kCodedFormats[] = {
    WeightFormat::kInt4Compact, WeightFormat::kInt4Group32,  WeightFormat::kInt4Group128,
    WeightFormat::kInt4Offset,  WeightFormat::kInt5Offset,   WeightFormat::kInt6Group16,
    WeightFormat::kInt8Group32, WeightFormat::kInt8Group128, WeightFormat::kFp8Group128};

std::string describe(const Matrix& matrix);

// Codes and scales on the host. Zeros reach both ends of their range, scales have both signs where
// the format allows, and some FP8 rows have only subnormal codes.
class RandomCodes {
 public:
  // The matrix's rows repeat after `distinct_rows`.
  RandomCodes(const Matrix& matrix, int distinct_rows);

  void write(WeightWriter& writer, const CodedArea& area) const;
  void write_all(WeightWriter& writer) const;
  // The distinct rows, with columns in the order of the inputs.
  std::vector<double> decoded() const;

 private:
  const Matrix matrix_;
  const int64_t distinct_rows_;
  const int64_t row_groups_;
  std::vector<uint8_t> codes_;
  std::vector<GroupScale> scales_;
  std::vector<int32_t> column_order_;
};

struct Weights {
  Matrix matrix;
  std::vector<double> values;  // of its distinct rows
};

// Rows repeat after `distinct_rows`, if that is given.
Weights random_weights(Rig& rig, const Matrix& shape, int distinct_rows = 0);

// Every row, as an EmbedOp gives it.
std::vector<double> embedded_rows(Rig& rig, const Matrix& table);

}  // namespace plimsoll
