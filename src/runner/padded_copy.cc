#include <algorithm>
#include <cstring>

#include "base/arithmetic.h"
#include "base/error.h"
#include "runner/source_copy.h"

namespace plimsoll {
namespace {

// Spreads narrow rows out in another writer's buffer.
class WideningWriter final : public WeightWriter {
 public:
  WideningWriter(WeightWriter& writer, const Matrix& wide) : writer_(writer), wide_(wide) {}

  std::span<Bf16> buffer() override { return writer_.buffer(); }

  void write(const Matrix& narrow, int first_row, int row_count) override {
    Bf16* const values = buffer().data();
    for (int64_t row = row_count - 1; row >= 0; --row) {
      Bf16* const to = values + row * wide_.columns;
      std::memmove(to, values + row * narrow.columns, narrow.columns * sizeof(Bf16));
      std::fill(to + narrow.columns, to + wide_.columns, Bf16{});
    }
    writer_.write(wide_, first_row, row_count);
  }

  void write_coded(const Matrix& /*matrix*/, const CodedArea& /*area*/) override { refuse(); }
  void write_column_order(const Matrix& /*matrix*/) override { refuse(); }

 private:
  static void refuse() { fail(ErrorKind::kInternal, "a coded matrix cannot be padded"); }

  WeightWriter& writer_;
  const Matrix& wide_;
};

class PaddedCopy final : public SourceCopy {
 public:
  PaddedCopy(const Destination& to, const Padding& padding, const MakeCopy& make_copy)
      : to_(to), padding_(padding), narrow_(to.matrix) {
    narrow_.columns -= padding.columns;
    copy_ =
        make_copy({narrow_, to.first_row, to.staging_bytes / to.matrix.columns * narrow_.columns});
  }

  const StoredTensor& stored() const override { return copy_->stored(); }
  int piece_count() const override { return copy_->piece_count() + 1; }

  void copy_piece(int piece, WeightWriter& writer) const override {
    if (piece < copy_->piece_count()) {
      WideningWriter widening(writer, to_.matrix);
      return copy_->copy_piece(piece, widening);
    }
    const int piece_rows =
        rows_that_fit(to_.staging_bytes, to_.matrix.columns * int64_t{sizeof(Bf16)}, 1, stored());
    for (int first = 0; first < padding_.rows; first += piece_rows) {
      const int rows = std::min(piece_rows, padding_.rows - first);
      std::fill_n(writer.buffer().begin(), int64_t{rows} * to_.matrix.columns, Bf16{});
      writer.write(to_.matrix, to_.first_row + padding_.after_rows + first, rows);
    }
  }

 private:
  const Destination to_;
  const Padding padding_;
  Matrix narrow_;
  std::unique_ptr<SourceCopy> copy_;
};

}  // namespace

std::unique_ptr<SourceCopy> copy_padded(const Destination& destination, const Padding& padding,
                                        const MakeCopy& make_copy) {
  if (padding.rows == 0 && padding.columns == 0) return make_copy(destination);
  return std::make_unique<PaddedCopy>(destination, padding, make_copy);
}

}  // namespace plimsoll
