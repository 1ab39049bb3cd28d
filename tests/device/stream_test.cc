#include <algorithm>
#include <bit>
#include <numeric>
#include <thread>

#include "device/weights.h"

namespace plimsoll {
namespace {

std::vector<Bf16> rows_at(const std::vector<Bf16>& values, int64_t width,
                          const std::vector<int32_t>& rows) {
  std::vector<Bf16> chosen;
  for (const int32_t row : rows) {
    chosen.insert(chosen.end(), values.begin() + row * width, values.begin() + (row + 1) * width);
  }
  return chosen;
}

void expect_embeddings(Rig& rig, const Matrix& table, const std::vector<Bf16>& values) {
  Batch batch = prompt_batch(table.rows + 3);
  const auto rows = static_cast<int>(batch.tokens.size());
  for (int row = 0; row < rows; ++row) batch.tokens[row] = (rows - row) % table.rows;
  const int64_t count = int64_t{rows} * table.columns;
  const EmbedOp op{table, rows, rig.poisoned<Bf16>(count)};
  rig.step(batch, [&] { rig.stream().run(op); });
  EXPECT_TRUE(
      same_bits(rig.download(op.output, count), rows_at(values, table.columns, batch.tokens)));
}

TEST_P(DeviceTest, EmbedReadsEveryRowOfAPackedTable) {
  Rig rig(device());
  for (const auto& [rows, columns] : {std::pair{8, 8}, {203, 72}, {64, 2056}}) {
    const std::vector<Bf16> values = random_bf16(int64_t{rows} * columns, 1, -1, 1);
    expect_embeddings(rig, rig.matrix(rows, columns, values), values);
  }
}

TEST_P(DeviceTest, EmbedGivesZerosForTheTokensOfOtherRanks) {
  constexpr int64_t kRows = 48;
  constexpr int64_t kColumns = 136;
  Rig rig(device());
  Batch batch = prompt_batch(3 * kRows);
  std::iota(batch.tokens.begin(), batch.tokens.end(), 0);
  for (const WeightFormat format : {WeightFormat::kPackedBf16, WeightFormat::kInt8Group128}) {
    const Matrix table =
        random_weights(rig, {.rows = kRows, .columns = kColumns, .format = format}).matrix;
    std::vector<double> expected(3 * kRows * kColumns);
    std::ranges::copy(embedded_rows(rig, table), expected.begin() + kRows * kColumns);
    const EmbedOp op{table, 3 * kRows, rig.poisoned<Bf16>(std::ssize(expected)), kRows};
    rig.step(batch, [&] { rig.stream().run(op); });
    EXPECT_TRUE(same_bits(to_doubles(rig.download(op.output, std::ssize(expected))), expected));
  }
}

TEST_P(CpuTest, EmbedTakesAnOddWidth) {
  const std::unique_ptr<Device> device = open(2);
  Rig rig(*device);
  const std::vector<Bf16> values = random_bf16(int64_t{21} * 37, 1, -1, 1);
  expect_embeddings(rig, rig.matrix(21, 37, values), values);
}

TEST_P(DeviceTest, WritersFillOneMatrixAtOnce) {
  constexpr int kRows = 203;
  constexpr int kColumns = 136;
  constexpr int kWriters = 3;
  constexpr int kPieceRows = 7;
  Rig rig(device());
  const std::vector<Bf16> values = random_bf16(int64_t{kRows} * kColumns, 1, -1, 1);
  const Matrix packed = rig.empty_matrix(kRows, kColumns);
  const Matrix plain = rig.empty_matrix(kRows, kColumns, WeightFormat::kPlainBf16);
  std::vector<std::jthread> threads;
  for (int index = 0; index < kWriters; ++index) {
    threads.emplace_back([&, index, writer = device().open_writer()] {
      EXPECT_EQ(writer->buffer().size_bytes(), device().sizing().traits().staging_bytes);
      for (int row = index * kPieceRows; row < kRows; row += kWriters * kPieceRows) {
        for (const Matrix& matrix : {packed, plain}) {
          std::copy_n(values.data() + int64_t{row} * kColumns, kPieceRows * kColumns,
                      writer->buffer().data());
          writer->write(matrix, row, kPieceRows);
        }
      }
    });
  }
  threads.clear();
  expect_embeddings(rig, packed, values);
  EXPECT_TRUE(
      same_bits(rig.download(reinterpret_cast<Bf16*>(plain.data), std::ssize(values)), values));
}

TEST_P(DeviceTest, GatherTakesTheRowsOfASliceOfPicks) {
  constexpr int kRows = 40;
  constexpr int64_t kWidth = 328;
  Rig rig(device());
  Batch batch = prompt_batch(kRows);
  for (const int row : {0, 3, 4, 17, 39}) batch.picks.push_back({.row = row});
  const std::vector<Bf16> values = random_bf16(kRows * kWidth, 1, -1, 1);
  const Bf16* const input = rig.upload(values);
  const GatherOp first{input, kWidth, 0, 2, rig.poisoned<Bf16>(2 * kWidth)};
  const GatherOp rest{input, kWidth, 2, 3, rig.poisoned<Bf16>(3 * kWidth)};
  rig.step(batch, [&] {
    rig.stream().run(first);
    rig.stream().run(rest);
  });
  EXPECT_TRUE(same_bits(rig.download(first.output, 2 * kWidth), rows_at(values, kWidth, {0, 3})));
  EXPECT_TRUE(
      same_bits(rig.download(rest.output, 3 * kWidth), rows_at(values, kWidth, {4, 17, 39})));
}

TEST_P(DeviceTest, CopiesRunInOrderInsideAndOutsideSteps) {
  constexpr int64_t kCount = 30'001;
  Rig rig(device());
  const std::vector<float> values = random_floats(kCount, 1, -1, 1);
  float* const buffers[] = {rig.upload(values), rig.poisoned<float>(kCount),
                            rig.poisoned<float>(kCount), rig.poisoned<float>(kCount)};
  const auto copy_on = [&](int from) {
    rig.stream().copy(reinterpret_cast<std::byte*>(buffers[from + 1]),
                      reinterpret_cast<std::byte*>(buffers[from]), kCount * sizeof(float));
  };
  copy_on(0);
  rig.step(prompt_batch(1), [&] { copy_on(1); });
  copy_on(2);
  EXPECT_TRUE(same_bits(rig.download(buffers[3], kCount), values));
  rig.check_canaries();
}

TEST_P(DeviceTest, ABatchWithoutRowsIsNotIssued) {
  Rig rig(device());
  Batch batch;
  batch.page_tables.emplace_back();
  rig.stream().launch(batch, /*repeatable=*/false, [](StepExtent) { ADD_FAILURE(); });
  std::vector<PickResult> results(3);
  rig.stream().wait(results);
  EXPECT_TRUE(results.empty());
}

TEST_P(DeviceTest, WorkspacesNeverFallAsRowsRise) {
  const Sizing& sizing = device().sizing();
  EXPECT_TRUE(std::has_single_bit(static_cast<unsigned>(sizing.traits().smallest_step_rows)));
  const auto expect_rising = [&](int most_rows, const auto& op_for_rows) {
    for (int rows = 1; rows < most_rows; ++rows) {
      ASSERT_LE(sizing.workspace_bytes(op_for_rows(rows)),
                sizing.workspace_bytes(op_for_rows(rows + 1)))
          << rows << " rows";
    }
  };
  const Bf16 weight{};
  for (const Epilogue epilogue :
       {Epilogue::kStore, Epilogue::kAdd, Epilogue::kSwiGlu, Epilogue::kStoreFloat}) {
    for (const RmsNorm norm : {RmsNorm{}, RmsNorm{&weight}}) {
      expect_rising(2100, [&](int rows) {
        return LinearOp{
            .rows = rows, .norm = norm, .weight = {nullptr, 4608, 3584}, .epilogue = epilogue};
      });
    }
  }
  expect_rising(2100, [](int rows) { return AttentionOp{.rows = rows, .shape = {28, 4, 128}}; });
  expect_rising(sizing.traits().largest_logit_rows,
                [](int rows) { return PickOp{.vocabulary_size = 152'064, .pick_count = rows}; });
}

TEST_P(DeviceTest, AHeadSizeWithoutAKernelIsRefused) {
  for (const int head_size : {12, 520}) {
    try {
      device().sizing().stream_footprint({Rig::kLimits, {AttentionShape{4, 2, head_size}}, 1});
      ADD_FAILURE() << "a head size of " << head_size << " was accepted";
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), ErrorKind::kInvalidInput);
      EXPECT_NE(std::string(error.what()).find(std::to_string(head_size)), std::string::npos);
    }
  }
}

TEST_P(DeviceTest, MeasuringTheLimitsLeavesTheReadRangeAlone) {
  constexpr int64_t kReadBytes = 16 * kMiB;
  constexpr int64_t kWrittenBytes = 64 * kMiB;
  Rig rig(device());
  const std::byte* const readable = rig.poisoned(kReadBytes);
  const HardwareLimits limits = rig.stream().measure_limits(
      {readable, kReadBytes}, {rig.poisoned(kWrittenBytes), kWrittenBytes});
  // Only loops that the compiler has removed would pass the upper bounds.
  const bool is_host = rig.sizing().traits().is_host;
  EXPECT_GT(limits.read_bytes_per_second, 0);
  EXPECT_LT(limits.read_bytes_per_second, is_host ? 2e12 : 1e14);
  EXPECT_GT(limits.flops, 0);
  EXPECT_LT(limits.flops, is_host ? 5e12 : 1e17);
  EXPECT_TRUE(rig.is_poisoned(readable, kReadBytes));
  rig.check_canaries();
}

}  // namespace
}  // namespace plimsoll
