#include "device/cpu/cpu_writer.h"

#include "base/error.h"

namespace plimsoll::cpu {
namespace {

class CpuWriter final : public WeightWriter {
 public:
  CpuWriter(const CodedKernelSet& kernels, int64_t staging_bytes)
      : kernels_(kernels), buffer_(staging_bytes / sizeof(Bf16)) {}

  std::span<Bf16> buffer() override { return buffer_; }

  void write(const Matrix& matrix, int first_row, int row_count) override {
    using enum WeightFormat;
    PLIMSOLL_CHECK(first_row >= 0 && first_row + row_count <= matrix.rows);
    PLIMSOLL_CHECK(int64_t{row_count} * matrix.columns <= std::ssize(buffer_));
    PLIMSOLL_CHECK(!matrix.is_reordered);
    const WeightFormat format = matrix.format;
    if (!is_coded(format)) return store_rows(matrix, first_row, row_count, buffer_.data());
    PLIMSOLL_CHECK(format == kInt4Compact || format == kInt8Group128 || format == kFp8Group128);
    PLIMSOLL_CHECK(format == kFp8Group128 || !matrix.rounds_inputs);
    for (int row = 0; row < row_count; ++row) {
      kernels_.quantise_row(matrix, first_row + row, &buffer_[int64_t{row} * matrix.columns]);
    }
  }

  void write_coded(const Matrix& matrix, const CodedArea& area) override {
    const int end_column = area.first_column + area.column_count;
    PLIMSOLL_CHECK(is_coded(matrix.format) && area.bytes(matrix.format) <= std::ssize(bytes()));
    PLIMSOLL_CHECK(area.first_row >= 0 && area.first_row + area.row_count <= matrix.rows);
    PLIMSOLL_CHECK(area.first_column >= 0 && area.first_column % CodedArea::kColumnGranule == 0);
    PLIMSOLL_CHECK(end_column == matrix.columns ||
                   (end_column < matrix.columns && end_column % CodedArea::kColumnGranule == 0));
    store_coded_area(matrix, area, bytes().data());
  }

  void write_column_order(const Matrix& matrix) override {
    const size_t order_bytes = matrix.columns * sizeof(int32_t);
    PLIMSOLL_CHECK(is_coded(matrix.format) && matrix.is_reordered && order_bytes <= bytes().size());
    int32_t* const order = column_order(matrix);
    std::memcpy(order, bytes().data(), order_bytes);
    PLIMSOLL_CHECK(std::all_of(order, order + matrix.columns, [&](int32_t input) {
      return input >= 0 && input < matrix.columns;
    }));
  }

 private:
  std::span<const std::byte> bytes() const { return std::as_bytes(std::span(buffer_)); }

  const CodedKernelSet& kernels_;
  std::vector<Bf16> buffer_;
};

}  // namespace

std::unique_ptr<WeightWriter> open_writer(const CodedKernelSet& kernels, int64_t staging_bytes) {
  return std::make_unique<CpuWriter>(kernels, staging_bytes);
}

}  // namespace plimsoll::cpu
