#include <gmock/gmock.h>

#include <cmath>
#include <cstring>
#include <numeric>

#include "models/published.h"
#include "models/shard.h"
#include "plan/published_matrix.h"
#include "runner/checkpoint_check.h"
#include "runner/source_copy.h"
#include "support/error_message.h"

namespace plimsoll {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using enum Packing;

constexpr int64_t kWideStagingBytes = 1 << 20;
// These cut the matrices below across both axes, and across their blocks of scales.
constexpr int64_t kTallStagingBytes = 100'000;
constexpr int64_t kSmallStagingBytes = 24'000;

// Keeps what the written matrix means.
class RecordingWriter final : public WeightWriter {
 public:
  RecordingWriter(const Matrix& matrix, int64_t staging_bytes)
      : columns_(matrix.columns),
        buffer_(staging_bytes / sizeof(Bf16), Bf16{0xffff}),
        stored_(int64_t{matrix.rows} * matrix.columns, NAN),
        order_(matrix.columns) {
    std::iota(order_.begin(), order_.end(), 0);
  }

  std::span<Bf16> buffer() override { return buffer_; }

  void write(const Matrix& /*matrix*/, int first_row, int row_count) override {
    for (int at = 0; at < row_count * columns_; ++at) {
      stored_.at(first_row * columns_ + at) = to_float(buffer_.at(at));
    }
  }

  void write_coded(const Matrix& matrix, const CodedArea& area) override {
    const WeightFormat format = matrix.format;
    EXPECT_EQ(area.first_column % CodedArea::kColumnGranule, 0);
    EXPECT_TRUE(area.column_count % CodedArea::kColumnGranule == 0 ||
                area.first_column + area.column_count == columns_);
    const auto* const scales = reinterpret_cast<const GroupScale*>(buffer_.data());
    const auto* code = reinterpret_cast<const uint8_t*>(scales) + area.codes_offset_bytes(format);
    for (int row = 0; row < area.row_count; ++row) {
      for (int column = 0; column < area.column_count; ++column) {
        stored_.at((area.first_row + row) * columns_ + area.first_column + column) =
            decode_weight(format, *code++,
                          scales[row * area.row_groups(format) + column / group_columns(format)]);
      }
    }
  }

  void write_column_order(const Matrix& /*matrix*/) override {
    std::memcpy(order_.data(), buffer_.data(), order_.size() * sizeof(int32_t));
  }

  std::vector<float> weights() const {
    std::vector<float> weights(stored_.size(), NAN);
    for (size_t at = 0; at < stored_.size(); ++at) {
      weights.at(at - at % columns_ + order_[at % columns_]) = stored_[at];
    }
    return weights;
  }

 private:
  int columns_;
  std::vector<Bf16> buffer_;
  std::vector<float> stored_;
  std::vector<int32_t> order_;
};

std::vector<float> copied(const SourceCopy& copy, const Destination& to) {
  RecordingWriter writer(to.matrix, to.staging_bytes);
  for (int piece = copy.piece_count() - 1; piece >= 0; --piece) copy.copy_piece(piece, writer);
  return writer.weights();
}

struct Load {
  Coding coding;
  int rows = 200;
  int columns = 328;
  std::optional<WeightFormat> format;  // instead of its own
  int64_t staging_bytes = kWideStagingBytes;

  PublishedMatrix draw() const { return {coding, rows, columns}; }

  std::vector<float> weights_from(const PublishedMatrix& published) const {
    const TempFolder folder;
    published.save(folder);
    const Safetensors checkpoint(folder.path());
    const Quantisation quantisation{"its method", {{[](const Module&) { return true; }, coding}}};
    const auto tensor =
        QuantisedTensor::find(checkpoint, quantisation, {"m"}, rows, columns).value();
    TensorSpec spec;
    adopt_codings(spec, std::vector{std::optional(tensor.coding)});
    Matrix matrix{nullptr, rows, columns, format.value_or(spec.format)};
    matrix.is_reordered = spec.is_reordered && is_coded(matrix.format);
    const Destination to{matrix, 0, staging_bytes};
    return copied(
        *(is_coded(matrix.format) ? copy_codes : copy_decoded)(tensor, {rows, columns}, to), to);
  }
};

const Coding kAwq128{kAwq, 4, 1, 128, true};
const Coding kActOrder{kGptq, 4, 1, 128, true, true, true};
const Coding kFp8Blocks{kFp8, 8, 128, 128};

const Coding kCodings[] = {kAwq128,
                           {kAwq, 4, 1, 64, true},
                           {kAwq, 4, 1, Coding::kWhole, true},
                           kActOrder,
                           {kGptq, 4, 1, 32, true, true},
                           {kGptq, 4, 1, 96, true},
                           {kGptq, 4, 1, 256, true},
                           {kGptq, 8, 1, Coding::kWhole, true, true},
                           {kGptq, 8, 1, 64, true, false, true},
                           {kRows, 4, 1, 128},
                           {kRows, 4, 1, 32, true, false, true},
                           {kRows, 4, 1, Coding::kWhole, true},
                           {kRows, 8, 1, 128, true},
                           {kRows, 8, Coding::kWhole, Coding::kWhole},
                           kFp8Blocks,
                           {kFp8, 8, 1, Coding::kWhole},
                           {kFp8, 8, Coding::kWhole, Coding::kWhole}};

TEST(Repacking, LosesNothingHoweverAMatrixIsCut) {
  for (const Coding& coding : kCodings) {
    Load load{coding};
    const PublishedMatrix published = load.draw();
    for (const int64_t bytes : {kWideStagingBytes, kTallStagingBytes, kSmallStagingBytes}) {
      load.staging_bytes = bytes;
      EXPECT_TRUE(load.weights_from(published) == published.weights)
          << "coding " << &coding - kCodings << " through " << bytes << " bytes";
    }
  }
}

// The ranks' parts of a matrix that has one of the two extents, put together again.
struct Rejoined {
  Rejoined(const Coding& coding, const std::optional<Extent>& row_extent,
           const std::optional<Extent>& column_extent, int ranks) {
    const int rows = row_extent ? row_extent->size() : 40;
    const int columns = column_extent ? column_extent->size() : 328;
    const PublishedMatrix published(coding, rows, columns);
    const TempFolder folder;
    published.save(folder);
    const Safetensors checkpoint(folder.path());
    ModelSpec whole;
    whole.add_matrix(
        {row_extent ? divided_source("m.weight", {*row_extent}) : TensorSource{"m.weight", rows}},
        columns);
    whole.tensors[0].column_extent = column_extent;
    adopt_quantisation(whole, {"its method", {{[](const Module&) { return true; }, coding}}});

    expected = published.weights;
    weights.assign(expected.size(), NAN);
    for (int rank = 0; rank < ranks; ++rank) {
      const ModelSpec shard = shard_of(whole, {{.tensor_ranks = ranks}, rank});
      const TensorSpec& tensor = shard.tensors[0];
      format = tensor.format;
      EXPECT_EQ(is_decoded_by_cut(whole.tensors[0], tensor), !is_coded(format));
      const SourcePart part = SourcePart::of(tensor, tensor.sources[0]);
      const Matrix matrix{nullptr, part.rows, part.columns, format, tensor.is_reordered};
      const Destination to{matrix, 0, 2 * kSmallStagingBytes};  // for wider rows
      const QuantisedTensor stored =
          find_quantised(shard, tensor, tensor.sources[0], checkpoint).value();
      const std::vector<float> own =
          copied(*(tensor.is_repacked ? copy_codes : copy_decoded)(stored, part, to), to);
      for (int row = 0; row < part.rows; ++row) {
        std::copy_n(own.begin() + int64_t{row} * part.columns, part.columns,
                    weights.begin() + int64_t{part.first_row + row} * columns + part.first_column);
      }
    }
    if (is_coded(format)) return;
    for (float& weight : expected) weight = to_float(to_bf16(weight));
  }

  std::vector<float> weights;
  std::vector<float> expected;
  WeightFormat format{};
};

TEST(Repacking, RanksThatDivideTheRowsLoseNothingEvenInsideAWord) {
  for (const Coding& coding : kCodings) {
    for (const int head_size : {2, 50, 64}) {
      const Rejoined rejoined(coding, Extent{"heads", 4, head_size}, {}, 4);
      EXPECT_TRUE(is_coded(rejoined.format));
      EXPECT_TRUE(rejoined.weights == rejoined.expected) << &coding - kCodings << " " << head_size;
    }
  }
}

TEST(Repacking, RanksThatDivideTheColumnsKeepTheCodesUnlessTheyAreInActOrder) {
  for (const Coding& coding : kCodings) {
    const Rejoined rejoined(coding, {}, Extent{"channels", 840, 1, Division::kInGranules}, 3);
    EXPECT_EQ(is_coded(rejoined.format), !coding.is_reordered);
    EXPECT_TRUE(rejoined.weights == rejoined.expected) << &coding - kCodings;
  }
}

TEST(Repacking, AGroupThatRanksCutBecomesSmallerOnesOrIsDecoded) {
  for (const Coding& coding : kCodings) {
    for (const int head_size : {64, 40}) {
      const Rejoined rejoined(coding, {}, Extent{"heads", 6, head_size}, 2);
      const bool has_finer_groups = coding.packing != kFp8 && head_size == 64;
      const bool has_one_group =
          coding.group_columns == Coding::kWhole || coding.group_columns >= 6 * head_size;
      EXPECT_EQ(is_coded(rejoined.format),
                !coding.is_reordered && (has_finer_groups || has_one_group));
      EXPECT_TRUE(rejoined.weights == rejoined.expected) << &coding - kCodings << " " << head_size;
    }
  }
}

TEST(PlainCopy, ReadsAPartWhetherItsGapsAreNarrowOrWide) {
  constexpr int kStoredRows = 300;
  for (const int stored_columns : {48, 2000, 9000}) {
    PublishedMatrix published(kFp8Blocks, 1, 1);
    const int rows = std::min(kStoredRows, 90'000 / stored_columns);
    const auto value_at = [](int row, int column) {
      return static_cast<float>((row * 7 + column) % 251);
    };
    std::vector<uint32_t> elements;
    for (int at = 0; at < rows * stored_columns; ++at) {
      elements.push_back(
          std::bit_cast<uint32_t>(value_at(at / stored_columns, at % stored_columns)));
    }
    published.tensors = {{"m.weight", {"F32", {rows, stored_columns}, elements}}};
    const TempFolder folder;
    published.save(folder);
    const Safetensors checkpoint(folder.path());
    for (const int columns : {16, stored_columns - 16}) {
      const SourcePart part{rows - 3, columns, 3, 16, stored_columns};
      const Matrix matrix{nullptr, part.rows, columns, WeightFormat::kPackedBf16};
      const Destination to{matrix, 0, kTallStagingBytes};
      std::vector<float> expected;
      expected.reserve(int64_t{part.rows} * columns);
      for (int at = 0; at < part.rows * columns; ++at)
        expected.push_back(value_at(3 + at / columns, 16 + at % columns));
      EXPECT_TRUE(copied(*copy_as_bf16(checkpoint, *checkpoint.find("m.weight"), part, to), to) ==
                  expected)
          << columns << " of " << stored_columns;
    }
  }
}

TEST(Repacking, TakesRowsThatFillNoWholeWord) {
  for (const Coding& coding : {kActOrder, Coding{kRows, 4, 1, 32, true}, kFp8Blocks}) {
    const Load load{.coding = coding, .rows = 61, .staging_bytes = kSmallStagingBytes};
    EXPECT_TRUE(load.weights_from(load.draw()) == load.draw().weights);
  }
}

TEST(Repacking, LosesNothingInAWiderFormat) {
  for (const Coding& coding : {kAwq128, kActOrder, Coding{kRows, 4, 1, Coding::kWhole}}) {
    const Load load{.coding = coding, .format = WeightFormat::kInt8Group32};
    EXPECT_TRUE(load.weights_from(load.draw()) == load.draw().weights);
  }
}

TEST(Repacking, DecodesToTheNearestBf16) {
  for (const Coding& coding : kCodings) {
    const Load load{
        .coding = coding, .format = WeightFormat::kPackedBf16, .staging_bytes = kSmallStagingBytes};
    PublishedMatrix published = load.draw();
    for (float& weight : published.weights) weight = to_float(to_bf16(weight));
    EXPECT_TRUE(load.weights_from(published) == published.weights) << &coding - kCodings;
  }
}

TEST(Repacking, TakesTheMiddleForSymmetricGptqWhateverItsZerosAllAre) {
  for (const int bits : {4, 8}) {
    PublishedMatrix published = Load{{kGptq, bits, 1, 128}}.draw();
    const Load load{{kGptq, bits, 1, 128, true, true, false, true}};
    EXPECT_TRUE(load.weights_from(published) == published.weights) << "the second version's";
    std::ranges::fill(published.tensors["m.qzeros"].elements, 0);
    EXPECT_TRUE(load.weights_from(published) == published.weights) << "none";
    EXPECT_TRUE(load.weights_from(load.draw()) == load.draw().weights) << "not symmetric at all";
  }
}

TEST(Repacking, TakesBlankGroupIndicesForTheColumnsOwnOrder) {
  PublishedMatrix published = Load{{kGptq, 4, 1, 128, true, true}}.draw();
  for (const uint32_t blank : {0U, ~0U}) {
    std::ranges::fill(published.tensors["m.g_idx"].elements, blank);
    EXPECT_TRUE(Load{kActOrder}.weights_from(published) == published.weights);
  }
}

using Tensors = decltype(PublishedMatrix::tensors);

TEST(Repacking, NamesTheTensorAndTheFileThatAreDamaged) {
  struct Case {
    Coding coding;
    void (*damage)(Tensors&);
    const char* message;
  };
  const Case cases[] = {
      {kAwq128, [](Tensors& all) { all["m.scales"].elements.back() = 0x7fc00000; },
       "m.scales holds a scale of nan"},
      {kFp8Blocks, [](Tensors& all) { all["m.weight_scale_inv"].elements[1] = 0xff800000; },
       "m.weight_scale_inv holds a scale of -inf"},
      {kFp8Blocks, [](Tensors& all) { all["m.weight"].elements[77] = 0x7f; },
       "m.weight holds a NaN"},
      {kFp8Blocks, [](Tensors& all) { all["m.weight"].elements.back() = 0xff; }, "holds a NaN"},
      {kFp8Blocks, [](Tensors& all) { all["m.weight"].dtype = "F8_E5M2"; }, "m.weight is F8_E5M2"},
      {kFp8Blocks, [](Tensors& all) { all.erase("m.weight_scale_inv"); }, "needs m.weight_scale,"},
      {kAwq128, [](Tensors& all) { all.erase("m.qzeros"); }, "m.qweight needs m.qzeros"},
      {kAwq128, [](Tensors& all) { all["m.scales"].dtype = "I32"; }, "m.scales is I32"},
      {kAwq128, [](Tensors& all) { all["m.scales"].shape = {200, 3}; },
       "m.scales has the shape [200, 3], but config.json calls for [3, 200]"},
      {kAwq128, [](Tensors& all) { all = Load{kActOrder}.draw().tensors; },
       "m.qweight has the shape [41, 200], but config.json calls for [328, 25]"},
      {kAwq128, [](Tensors& all) { all = Load{kFp8Blocks}.draw().tensors; },
       "m.weight belongs to another quantisation"},
      {kActOrder, [](Tensors& all) { all.erase("m.g_idx"); }, "m.qweight needs m.g_idx"},
      {kActOrder, [](Tensors& all) { all["m.g_idx"].elements[9] = 3; },
       "m.g_idx puts column 9 in group 3"},
      {kActOrder, [](Tensors& all) { all["m.g_idx"].elements[9] = ~0U; }, "in group -1"},
      {kActOrder,
       [](Tensors& all) { all["m.g_idx"].elements[9] += all["m.g_idx"].elements[9] ? -1 : 1; },
       "m.g_idx has uneven groups"},
      {{kRows, 4, 1, 128, true},
       [](Tensors& all) { all.erase("m.weight_zero_point"); },
       "needs m.weight_zero_point"}};
  for (const Case& row : cases) {
    const Load load{row.coding};
    PublishedMatrix published = load.draw();
    row.damage(published.tensors);
    EXPECT_THAT(error_message([&] { load.weights_from(published); }),
                AllOf(HasSubstr("model.safetensors: the tensor "), HasSubstr(row.message)));
  }
}

TEST(QuantisingAtLoad, RefusesAWeightThatIsNotFinite) {
  constexpr int kRowCount = 3;
  constexpr int kColumns = 7;
  for (const float value : {NAN, -INFINITY, 3e38F}) {
    for (const int at : {5, kRowCount * kColumns - 1}) {
      PublishedMatrix published(kFp8Blocks, 1, 1);
      std::vector<uint32_t> elements(size_t{kRowCount} * kColumns);
      elements[at] = std::bit_cast<uint32_t>(value);
      published.tensors = {{"m.weight", {"F32", {kRowCount, kColumns}, elements}}};
      const TempFolder folder;
      published.save(folder);
      const Safetensors checkpoint(folder.path());
      const Matrix matrix{nullptr, kRowCount, kColumns, WeightFormat::kInt8Group128};
      const Destination to{matrix, 0, kSmallStagingBytes};
      const auto copy =
          copy_as_bf16(checkpoint, *checkpoint.find("m.weight"), {kRowCount, kColumns}, to);
      EXPECT_THAT(error_message([&] { copied(*copy, to); }),
                  HasSubstr(std::isfinite(value) ? "nothing was thrown"
                                                 : "safetensors: the tensor m.weight holds a NaN"));
    }
  }
}

}  // namespace
}  // namespace plimsoll
