#include "runner/column_balance.h"

#include <gmock/gmock.h>

#include <cmath>
#include <limits>
#include <random>
#include <thread>

#include "support/temp_folder.h"

namespace plimsoll {
namespace {

constexpr int kRows = 320;
constexpr int kColumns = 640;
constexpr int kQuiet = 37;

std::vector<uint16_t> bits_of(const std::vector<Bf16>& values) {
  std::vector<uint16_t> bits;
  bits.reserve(values.size());
  for (const Bf16 value : values) bits.push_back(value.bits);
  return bits;
}

// A norm that feeds a matrix of two sources.
class Balance : public testing::Test {
 protected:
  Balance() {
    model.tensors[matrix.index].format = WeightFormat::kInt4Compact;
    model.feeds.push_back({.from = norm, .to = {matrix}});
    std::mt19937 random(1);
    std::normal_distribution<float> weight;
    for (Bf16& value : weights) value = to_bf16(weight(random));
  }

  void shrink_column(int column, float divisor) {
    for (int row = 0; row < kRows; ++row) {
      Bf16& value = weights[row * kColumns + column];
      value = to_bf16(to_float(value) / divisor);
    }
  }

  void balance(int thread_count = 1) {
    constexpr int kNormBytes = kColumns * sizeof(Bf16);
    const std::string header = fmt::format(
        R"({{"n":{{"dtype":"BF16","shape":[{0}],"data_offsets":[0,{1}]}},
             "a":{{"dtype":"BF16","shape":[20,{0}],"data_offsets":[{1},{2}]}},
             "b":{{"dtype":"BF16","shape":[{4},{0}],"data_offsets":[{2},{3}]}}}})",
        kColumns, kNormBytes, 21 * kNormBytes, (kRows + 1) * kNormBytes, kRows - 20);
    const uint64_t header_bytes = header.size();
    std::string file(reinterpret_cast<const char*>(&header_bytes), sizeof(header_bytes));
    file += header;
    for (const std::vector<Bf16>* values : {&norm_weights, &weights}) {
      file.append(reinterpret_cast<const char*>(values->data()), values->size() * sizeof(Bf16));
    }
    const TempFolder folder;
    folder.write("model.safetensors", file);
    const Safetensors checkpoint(folder.path());
    ColumnBalance found(model, checkpoint);
    {
      std::vector<std::jthread> threads;
      for (int thread = 1; thread <= thread_count; ++thread) {
        threads.emplace_back([&] {
          std::vector<Bf16> buffer(size_t{4} * kColumns * thread_count);
          found.measure(buffer);
        });
      }
    }
    new_weights = weights;
    new_norm_weights = norm_weights;
    found.apply(matrix, 0, new_weights);
    found.apply(norm, 0, std::span(new_norm_weights).first(30));
    found.apply(norm, 30, std::span(new_norm_weights).subspan(30));
  }

  float factor_of(int column) const {
    return to_float(new_weights[column]) / to_float(weights[column]);
  }

  int changed_columns() const {
    int count = 0;
    for (int column = 0; column < kColumns; ++column) count += factor_of(column) != 1 ? 1 : 0;
    return count;
  }

  ModelSpec model;
  const TensorId norm = model.add_vector({{"n", kColumns}});
  const TensorId matrix = model.add_matrix({{"a", 20}, {"b", kRows - 20}}, kColumns);
  std::vector<Bf16> norm_weights = std::vector(kColumns, to_bf16(0.3F));
  std::vector<Bf16> weights = std::vector<Bf16>(size_t{kRows} * kColumns);
  std::vector<Bf16> new_norm_weights;
  std::vector<Bf16> new_weights;
};

TEST_F(Balance, RaisesOnlyTheQuietColumnThoughItHasAHugeWeight) {
  shrink_column(kQuiet, 30);
  weights[3 * kColumns + kQuiet] = to_bf16(100);
  balance();
  EXPECT_NEAR(factor_of(kQuiet), 16, 0.2);
  EXPECT_EQ(changed_columns(), 1);
}

TEST_F(Balance, KeepsEachProductToOneRoundingWhateverTheNormsOffset) {
  for (const int column : {0, 29, 30, kQuiet, kColumns - 1}) shrink_column(column, 7);
  for (const float offset : {0.0F, 1.0F}) {
    model.feeds[0].offset = offset;
    // These cannot be divided: the first is zero, and with an offset the second would become so.
    norm_weights[0] = to_bf16(-offset);
    norm_weights[29] = to_bf16(0x1p-8F - offset);
    balance();
    EXPECT_EQ(changed_columns(), offset == 0 ? 4 : 3);
    for (int at = 0; at < kRows * kColumns; ++at) {
      const float before = to_float(weights[at]) * (to_float(norm_weights[at % kColumns]) + offset);
      const float after =
          to_float(new_weights[at]) * (to_float(new_norm_weights[at % kColumns]) + offset);
      ASSERT_NEAR(after, before, std::abs(before) / 255) << at << " with offset " << offset;
    }
  }
}

TEST_F(Balance, TakesTheQuietestOfManyAndTheSameOnAnyThreads) {
  for (int column = 0; column < 300; ++column) shrink_column(column, column < 200 ? 3 : 30);
  balance();
  EXPECT_EQ(changed_columns(), 256);
  for (int column = 200; column < 300; ++column) EXPECT_GT(factor_of(column), 15);
  const std::vector<uint16_t> alone = bits_of(new_weights);
  balance(4);
  EXPECT_EQ(bits_of(new_weights), alone);
}

TEST_F(Balance, IgnoresRowsThatAreZeroOrNotFinite) {
  shrink_column(kQuiet, 30);
  std::fill_n(weights.begin() + kColumns, kColumns, Bf16{});
  weights[2 * kColumns + 1] = to_bf16(std::numeric_limits<float>::quiet_NaN());
  weights[3 * kColumns + 1] = to_bf16(std::numeric_limits<float>::infinity());
  balance();
  EXPECT_EQ(changed_columns(), 1);
}

TEST_F(Balance, LeavesOtherFormatsAsTheyAre) {
  shrink_column(kQuiet, 30);
  model.tensors[matrix.index].format = WeightFormat::kInt8Group128;
  balance();
  EXPECT_EQ(bits_of(new_weights), bits_of(weights));
  EXPECT_EQ(bits_of(new_norm_weights), bits_of(norm_weights));
}

}  // namespace
}  // namespace plimsoll
