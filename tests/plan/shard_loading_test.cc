#include <gmock/gmock.h>

#include <map>

#include "device/cpu/cpu_device.h"
#include "models/model.h"
#include "models/shard.h"
#include "plan/arrangement.h"
#include "plan/random_checkpoint.h"
#include "plan/tiny_config.h"
#include "runner/weight_loader.h"

namespace plimsoll {
namespace {

using Rows = std::vector<std::vector<float>>;

// The CPU, but it keeps the rows that its writers are given, before any is packed or quantised.
class RecordingDevice final : public Device {
 public:
  const Sizing& sizing() const override { return cpu_->sizing(); }
  PageMapper& mapper() override { return cpu_->mapper(); }
  PageMapper& host_mapper() override { return cpu_->host_mapper(); }
  std::unique_ptr<WeightWriter> open_writer() override { return std::make_unique<Writer>(rows); }
  std::unique_ptr<Stream> open_stream(const StreamSpec& spec, std::byte* storage) override {
    return cpu_->open_stream(spec, storage);
  }

  std::map<const std::byte*, Rows> rows;

 private:
  class Writer final : public WeightWriter {
   public:
    explicit Writer(std::map<const std::byte*, Rows>& rows) : rows_(rows) {}

    std::span<Bf16> buffer() override { return buffer_; }
    void write(const Matrix& matrix, int first_row, int row_count) override {
      Rows& rows = rows_[matrix.data];
      rows.resize(matrix.rows);
      for (int at = 0; at < row_count * matrix.columns; ++at) {
        rows.at(first_row + at / matrix.columns).push_back(to_float(buffer_[at]));
      }
    }
    void write_coded(const Matrix& /*matrix*/, const CodedArea& /*area*/) override { FAIL(); }
    void write_column_order(const Matrix& /*matrix*/) override { FAIL(); }

   private:
    std::map<const std::byte*, Rows>& rows_;
    std::vector<Bf16> buffer_ = std::vector<Bf16>(kMiB / sizeof(Bf16));
  };

  const std::unique_ptr<Device> cpu_ = open_cpu_device({.thread_count = 1});
};

// By the tensor's id.
std::vector<Rows> load(const ModelSpec& whole, const Safetensors& checkpoint, const Shard& shard) {
  RecordingDevice device;
  const ModelSpec spec = arrange(whole, {}, device.sizing(), shard);
  const Ledger ledger("the test", kGiB);
  const Claim claim = ledger.open_claim();
  const Weights weights(device, {claim, claim}, spec);
  fill_weights(device, claim, spec, weights, checkpoint, {});
  std::vector<Rows> tensors;
  for (const Matrix& matrix : weights.matrices()) tensors.push_back(device.rows[matrix.data]);
  return tensors;
}

// What the ranks of a stage hold of one tensor, put together as the whole model has it.
Rows rejoin(const TensorSpec& whole, const std::vector<Rows>& parts, const Split& split) {
  Rows rows;
  if (whole.use == TensorUse::kExpert && split.spreads_experts) {
    for (const Rows& part : parts) rows.insert(rows.end(), part.begin(), part.end());
  } else if (whole.column_extent) {
    rows.resize(whole.rows());
    for (const Rows& part : parts) {
      for (size_t row = 0; row < rows.size(); ++row) {
        rows[row].insert(rows[row].end(), part.at(row).begin(), part.at(row).end());
      }
    }
  } else if (whole.sources.front().row_extents.empty()) {
    EXPECT_THAT(parts, testing::Each(parts.front()));
    rows = parts.front();
  } else {
    int64_t first = 0;
    for (const TensorSource& source : whole.sources) {
      // Neighbours repeat a KV head when there are too few to go round.
      const int holders = std::min(source.row_extents.front().units, split.tensor_ranks);
      const int count = source.rows / holders;
      for (int rank = 0; rank < split.tensor_ranks; ++rank) {
        const Rows own(parts[rank].begin() + first, parts[rank].begin() + first + count);
        if (rank % (split.tensor_ranks / holders) == 0)
          rows.insert(rows.end(), own.begin(), own.end());
        EXPECT_TRUE(std::equal(own.begin(), own.end(), rows.end() - count));
      }
      first += count;
    }
  }
  return rows;
}

TEST(ShardLoading, TheRanksMatricesTogetherAreTheWholeModels) {
  const ModelSpec whole = make_model(tiny_config(R"("model_type": "qwen3_moe", "vocab_size": 128,
      "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32, "attention_bias": true,
      "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64,
      "mlp_only_layers": [0], "rope_theta": 10000)"))
                              ->spec();
  const TempFolder folder;
  write_checkpoint(whole, folder);
  const Safetensors checkpoint(folder.path());
  const std::vector<Rows> expected = load(whole, checkpoint, {});

  for (const Split& split : {Split{2, 1}, Split{1, 2}, Split{4, 2}, Split{4, 2, 1, true}}) {
    std::vector<std::vector<Rows>> ranks(split.replica_ranks());
    for (int rank = 0; rank < split.replica_ranks(); ++rank)
      ranks[rank] = load(whole, checkpoint, {split, rank});
    for (size_t index = 0; index < whole.tensors.size(); ++index) {
      const TensorSpec& tensor = whole.tensors[index];
      if (tensor.sources.empty()) continue;
      int holding_stages = 0;
      for (int first = 0; first < split.replica_ranks(); first += split.tensor_ranks) {
        std::vector<Rows> parts(split.tensor_ranks);
        for (int rank = 0; rank < split.tensor_ranks; ++rank)
          parts[rank] = ranks[first + rank][index];
        if (parts.front().empty()) continue;
        ++holding_stages;
        EXPECT_TRUE(rejoin(tensor, parts, split) == expected[index]) << tensor.sources.front().name;
      }
      const bool is_final_norm = tensor.use == TensorUse::kVector && !tensor.layer;
      EXPECT_EQ(holding_stages, is_final_norm ? split.stages : 1) << tensor.sources.front().name;
    }
  }
}

TEST(ShardLoading, ARankBalancesItsOwnQuietColumnsAgainstItsOwnRows) {
  constexpr int kHidden = 128;
  constexpr int kWidth = 192;
  constexpr int kQuiet = 150;  // on the second of two ranks
  ModelSpec whole;
  const Extent channels{"channels", kWidth, 1, Division::kInGranules};
  const TensorId gate_up = whole.add_matrix(
      {divided_source("gate", {channels}), divided_source("up", {channels})}, kHidden);
  const TensorId down = whole.add_matrix({{"down", kHidden}}, channels);
  whole.tensors[down.index].format = WeightFormat::kInt4Compact;
  const TempFolder folder;
  write_checkpoint(whole, folder, [](const TensorSource& source, int column) {
    return source.name == "down" && column == kQuiet ? 0.1F : 1.0F;
  });
  const Safetensors checkpoint(folder.path());

  for (const int rank : {0, 1}) {
    whole.feeds.clear();
    const std::vector<Rows> plain = load(whole, checkpoint, {{.tensor_ranks = 2}, rank});
    whole.feeds = {{.from = gate_up, .first_row = kWidth, .to = {down}}};
    const std::vector<Rows> balanced = load(whole, checkpoint, {{.tensor_ranks = 2}, rank});
    for (int column = 0; column < kWidth / 2; ++column) {
      const float factor = balanced[down.index][0][column] / plain[down.index][0][column];
      const int up_row = kWidth / 2 + column;
      EXPECT_EQ(factor > 4, rank * kWidth / 2 + column == kQuiet);
      EXPECT_NEAR(factor * balanced[gate_up.index][up_row][0] / plain[gate_up.index][up_row][0], 1,
                  0.01);
      EXPECT_EQ(balanced[gate_up.index][column], plain[gate_up.index][column]);
    }
  }
}

TEST(ShardLoading, AnOutlineHasTheSizesOfTheModelOnEveryRank) {
  const ModelSpec whole = make_model(Config::read(PLIMSOLL_CONFIGS "/GLM-4.5V.json"))->spec();
  const auto sizes_of = [](const ModelSpec& spec) {
    std::vector<std::pair<int, int>> sizes;
    sizes.reserve(spec.tensors.size());
    for (const TensorSpec& tensor : spec.tensors) sizes.emplace_back(tensor.rows(), tensor.columns);
    return sizes;
  };
  for (const Split& split : {Split{}, Split{16, 1}, Split{4, 2, 1, true}}) {
    for (const int rank : {0, split.replica_ranks() - 1}) {
      EXPECT_EQ(sizes_of(shard_of(outline_of(whole), {split, rank})),
                sizes_of(shard_of(whole, {split, rank})));
    }
  }
}

}  // namespace
}  // namespace plimsoll
