#include "runner/source_copy.h"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.h"
#include "base/error.h"

namespace plimsoll {
namespace {

// Only an exponent of all ones carries into the sign's place when 1 is added.
bool are_finite(std::span<const Bf16> values) {
  constexpr uint64_t kEachValue = 0x0001000100010001;
  uint64_t carries = 0;
  size_t at = 0;
  for (; at + 4 <= values.size(); at += 4) {
    uint64_t four = 0;
    std::memcpy(&four, &values[at], sizeof four);
    carries |= (four & (0x7f80 * kEachValue)) + 0x80 * kEachValue;
  }
  for (; at < values.size(); ++at) carries |= (values[at].bits & 0x7f80U) + 0x80;
  return (carries & (0x8000 * kEachValue)) == 0;
}

class PlainCopy final : public SourceCopy {
 public:
  PlainCopy(const Safetensors& checkpoint, const StoredTensor& stored, const SourcePart& part,
            const Destination& destination, bool keeps_floats, RowEdit edit)
      : checkpoint_(checkpoint),
        stored_(stored),
        part_(part),
        rows_(part.rows * (keeps_floats ? 2 : 1)),
        to_(destination),
        keeps_floats_(keeps_floats),
        edit_(std::move(edit)),
        piece_rows_(rows_that_fit(to_.staging_bytes, to_.matrix.columns * int64_t{sizeof(Bf16)},
                                  keeps_floats ? 2 : 1, stored)) {}

  const StoredTensor& stored() const override { return stored_; }
  int piece_count() const override { return ceil_div(rows_, piece_rows_); }

  void copy_piece(int piece, WeightWriter& writer) const override {
    const int first_row = piece * piece_rows_;
    const int row_count = std::min(piece_rows_, rows_ - first_row);
    const int64_t columns = to_.matrix.columns;
    const std::span<Bf16> values = writer.buffer().first(row_count * columns);
    if (keeps_floats_) {
      checkpoint_.read_floats(stored_, part_.first_row + first_row / 2,
                              {reinterpret_cast<float*>(values.data()), values.size() / 2});
    } else {
      part_.read(checkpoint_, stored_, first_row, values);
    }
    if (is_coded(to_.matrix.format) && !are_finite(values)) {
      fail_input(
          "{}: the tensor {} holds a NaN or an infinity, which cannot be quantised\n"
          "  the checkpoint is damaged: download it again, or use another",
          checkpoint_.path_of(stored_).string(), stored_.name);
    }
    if (edit_) edit_(to_.first_row + first_row, values);
    writer.write(to_.matrix, to_.first_row + first_row, row_count);
  }

 private:
  const Safetensors& checkpoint_;
  const StoredTensor& stored_;
  SourcePart part_;
  int rows_;
  Destination to_;
  bool keeps_floats_;
  RowEdit edit_;
  int piece_rows_;
};

}  // namespace

SourcePart SourcePart::of(const TensorSpec& tensor, const TensorSource& source) {
  const Cut columns = tensor.column_cut.value_or(Cut{0, tensor.columns});
  return {source.rows, tensor.columns, source.cut ? source.cut->first : 0, columns.first,
          columns.stored_count};
}

void SourcePart::read(const Safetensors& checkpoint, const StoredTensor& stored, int row,
                      std::span<Bf16> values) const {
  checkpoint.read_bf16(stored, int64_t{first_row + row} * stored_columns + first_column, values,
                       {columns, stored_columns});
}

std::unique_ptr<SourceCopy> copy_as_bf16(const Safetensors& checkpoint, const StoredTensor& stored,
                                         const SourcePart& part, const Destination& destination,
                                         RowEdit edit) {
  return std::make_unique<PlainCopy>(checkpoint, stored, part, destination, false, std::move(edit));
}

std::unique_ptr<SourceCopy> copy_as_floats(const Safetensors& checkpoint,
                                           const StoredTensor& stored, const SourcePart& part,
                                           const Destination& destination) {
  return std::make_unique<PlainCopy>(checkpoint, stored, part, destination, true, RowEdit{});
}

int rows_that_fit(int64_t room_bytes, int64_t row_bytes, int granule, const StoredTensor& stored) {
  const int64_t rows = room_bytes / row_bytes / granule * granule;
  if (rows <= 0) fail_input("the rows of the tensor {} are too wide to load", stored.name);
  return static_cast<int>(rows);
}

}  // namespace plimsoll
