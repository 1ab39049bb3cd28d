#include <algorithm>
#include <bit>
#include <deque>
#include <utility>

#include "device/attention_rig.h"

namespace plimsoll {
namespace {

// Prompts, then single rows on both sides of longer segments, then single rows alone, then one.
void check_mixed_steps(Device& device, const std::vector<LayerSpec>& layers,
                       int first_position = 0) {
  AttentionRig rig(device, layers, 32);
  for (int i = 0; i < 5; ++i) rig.add_sequence(first_position);
  rig.prefill(0, 140);
  rig.prefill(3, 121);
  rig.check({{1, 15}, {2, 3}});
  rig.check({{0, 1}, {1, 1}, {2, 19}, {4, 1}, {3, 9}});
  rig.check({{3, 2}, {1, 1}, {0, 1}});
  rig.check({{4, 1}, {3, 1}, {2, 1}, {1, 1}, {0, 1}});
  rig.check({{0, 1}});
  rig.expect_free_pages_untouched();
}

TEST_P(DeviceTest, AttentionWithGroupedHeadsOf64) {
  for (const int group : {1, 2, 3, 7, 12}) check_mixed_steps(device(), {{{2 * group, 2, 64}}});
}

TEST_P(DeviceTest, AttentionWithGroupedHeadsOf128) {
  for (const int group : {1, 2, 3}) check_mixed_steps(device(), {{{3 * group, 3, 128}}});
  for (const int group : {7, 12}) check_mixed_steps(device(), {{{group, 1, 128}}});
}

TEST_P(DeviceTest, AttentionNormalisesQueriesAndKeys) {
  for (const int head_size : {64, 128}) {
    check_mixed_steps(device(), {{.shape = {4, 2, head_size}, .has_norms = true}});
  }
}

TEST_P(DeviceTest, AttentionTurnsPartOfAHeadAlongThreeAxes) {
  check_mixed_steps(
      device(),
      {{.shape = {2, 1, 64}, .rotary_pairs = 8, .rotary_axes = 3, .rotary_scale = 1.25F}});
  check_mixed_steps(
      device(), {{.shape = {2, 1, 128}, .has_norms = true, .rotary_pairs = 48, .rotary_axes = 3}});
  check_mixed_steps(device(), {{.shape = {2, 1, 64}, .rotary_pairs = 0}});
}

// As in Qwen3.5.
LayerSpec gated_layer(int kv_heads, CacheFormat format) {
  return {.shape = {4 * kv_heads, kv_heads, 256, 0, true, format},
          .has_norms = true,
          .rotary_pairs = 32,
          .rotary_axes = 3,
          .norm_offset = 1};
}

TEST_P(DeviceTest, AttentionGatesItsOutput) {
  check_mixed_steps(device(), {gated_layer(2, CacheFormat::kBf16)});
  check_mixed_steps(device(), {{{3, 1, 64, 0, true}}, {{2, 2, 128, 20, true}}});
}

TEST_P(DeviceTest, AttentionFromAnEightBitCache) {
  check_mixed_steps(device(), {gated_layer(1, CacheFormat::kFp8)});
  check_mixed_steps(device(), {{{7, 1, 128, 0, false, CacheFormat::kFp8}}});
  check_mixed_steps(device(), {{{6, 2, 64, 0, false, CacheFormat::kFp8}}, {{2, 1, 64}}});
}

// In a window of 1 the output is the cached value, so its rounding shows in full.
TEST_P(DeviceTest, AttentionFromAnEightBitCacheInAWindow) {
  for (const int head_size : {64, 128, 256}) {
    for (const int window : {1, 37}) {
      check_mixed_steps(device(), {{{4, 2, head_size, window, false, CacheFormat::kFp8}}});
    }
  }
}

TEST_P(DeviceTest, AttentionAtLargePositions) {
  check_mixed_steps(device(), {{{2, 1, 128}}}, 131'000);
  check_mixed_steps(device(), {{{2, 1, 64}}}, 1'000'000);
}

TEST_P(DeviceTest, AttentionInAWindowThatDropsBlocks) {
  for (const int window : {1, 5, 16, 17, 40, 130}) {
    check_mixed_steps(device(), {{{3, 1, 64, window}}});
  }
  // Fewer pages than the sequence has blocks, and chunks that are longer than the window.
  AttentionRig rig(device(), {{{2, 1, 128, 33}}}, 14);
  rig.add_sequence();
  for (const int rows : {150, 1, 90, 7}) rig.check({{0, rows}});
  for (int step = 0; step < 20; ++step) rig.check({{0, 1}});
}

TEST_P(DeviceTest, AttentionWithTwoCacheGroups) {
  check_mixed_steps(device(), {{{4, 2, 64, 24}}, {{4, 2, 64}}});
  check_mixed_steps(device(), {{{2, 1, 128}}, {{3, 3, 64, 50}}});
}

TEST_P(DeviceTest, AttentionOverALongPromptInOneStep) {
  for (const AttentionShape shape :
       {AttentionShape{2, 1, 64}, AttentionShape{3, 1, 128}, AttentionShape{1, 1, 128, 150},
        AttentionShape{1, 1, 256, 0, true, CacheFormat::kFp8}}) {
    AttentionRig rig(device(), {{shape}}, 24);
    rig.add_sequence();
    rig.check({{0, 300}});
  }
}

TEST_P(DeviceTest, AttentionAfterThousandsOfTokens) {
  for (const AttentionShape shape : {AttentionShape{3, 1, 128}, AttentionShape{2, 2, 64, 2000},
                                     AttentionShape{1, 1, 256, 0, true, CacheFormat::kFp8}}) {
    AttentionRig rig(device(), {{shape}}, 200);
    rig.add_sequence();
    rig.add_sequence();
    rig.prefill(0, 3001);
    rig.check({{0, 1}});
    rig.check({{1, 1}, {0, 1}});
    rig.check({{0, 1}, {1, 20}});
    rig.check({{1, 1}, {0, 6}});
  }
}

// A few rows share out a long context, and the first of them see nothing of its last part.
TEST_P(DeviceTest, AttentionOfAShortChunkAfterALongContext) {
  for (const AttentionShape shape : {AttentionShape{2, 2, 64}, AttentionShape{3, 1, 128, 1100},
                                     AttentionShape{1, 1, 256, 0, true}}) {
    AttentionRig rig(device(), {{shape}}, 120);
    rig.add_sequence();
    rig.add_sequence();
    rig.prefill(0, 1530);
    rig.check({{0, 12}, {1, 5}});
    rig.check({{1, 1}, {0, 2}});
  }
}

// More tiles than a GPU runs at once, with one or several rounds of tokens.
TEST_P(DeviceTest, AttentionOfManyPromptsInOneStep) {
  AttentionRig rig(device(), {{{16, 16, 128}}, {{6, 6, 256}}}, 60);
  std::vector<Chunk> chunks;
  for (int sequence = 0; sequence < 30; ++sequence) {
    rig.add_sequence();
    chunks.push_back({sequence, 2 + sequence % 3});
  }
  rig.prefill(3, 270);
  rig.prefill(8, 126);
  rig.check(chunks);
}

TEST_P(DeviceTest, AttentionWithAGroupOfOver16Heads) {
  check_mixed_steps(device(), {{.shape = {19, 1, 64, 0, true}, .has_norms = true}});
}

// The row's own token opens a page, fills one, and takes its context past where it is split.
TEST_P(DeviceTest, AttentionDecodesAcrossBorders) {
  AttentionRig rig(device(), {{{2, 1, 128}}, {{2, 2, 64, 400}}}, 40);
  rig.add_sequence();
  for (const int rows : {14, 43, 189, 125}) {
    rig.prefill(0, rows);
    for (int step = 0; step < 4; ++step) rig.check({{0, 1}});
  }
}

// With so many KV heads, these are more sequences than an H100 runs at once.
TEST_P(DeviceTest, AttentionDecodesMoreContextsThanFitAtOnce) {
  constexpr int kSequences = 14;
  AttentionRig rig(device(), {{{32, 32, 64}}}, 64);
  rig.add_sequence();
  rig.prefill(0, 420);
  std::vector<Chunk> chunks{{0, 1}};
  for (int sequence = 1; sequence < kSequences; ++sequence) {
    rig.fork(0);
    chunks.push_back({sequence, 1});
  }
  rig.check(chunks);
  rig.expect_free_pages_untouched();
}

// The cache's first slabs may have been given back.
TEST_P(DeviceTest, AttentionTouchesOnlyThePagesThatAreNamed) {
  constexpr int64_t kUnmappedBytes = 64 * kMiB;
  const Ledger ledger("cache", kMappingBytes);
  const Claim claim = ledger.open_claim();
  Region cache(device().mapper(), claim, Account::kKvCache, kUnmappedBytes + kMappingBytes);
  ASSERT_EQ(cache.map(kUnmappedBytes, kMappingBytes), MapResult::kMapped);
  for (const AttentionShape shape : {AttentionShape{4, 2, 128}, AttentionShape{4, 1, 256}}) {
    AttentionRig rig(device(), {{shape}}, 8);
    rig.add_sequence();
    for (const int rows : {20, 1, 3}) {
      const std::vector<Chunk> chunks{{0, rows}};
      Batch batch = rig.next_batch(chunks);
      for (int32_t& page : batch.page_tables[0].pages)
        page += static_cast<int32_t>(kUnmappedBytes / shape.page_bytes());
      const int count = rows * shape.heads * shape.head_size;
      AttentionOp op = rig.op(0, rows);
      op.pages = cache.base();
      op.qkv = rig.upload(rows_of_tokens(rig.table(0), batch));
      op.output = rig.poisoned<Bf16>(count);
      std::byte* const workspace = rig.workspace(op);
      rig.step(batch, [&] { rig.stream().run(op, workspace); });
      rig.expect_output(0, chunks, batch, rig.download(op.output, count));
    }
  }
}

// Each layer finds the blocks' counters as the one before left them.
TEST_P(DeviceTest, AttentionJoinsASplitContextAlikeInEveryLayer) {
  AttentionRig rig(device(), {{{12, 1, 128}}}, 100);
  rig.add_sequence();
  rig.prefill(0, 1500);
  const std::vector<Chunk> chunks{{0, 1}};
  const Batch batch = rig.next_batch(chunks);
  const int width = rig.op(0, 1).shape.heads * rig.op(0, 1).shape.head_size;
  std::vector<AttentionOp> ops(8, rig.op(0, 1));
  for (AttentionOp& op : ops) {
    op.qkv = rig.upload(rows_of_tokens(rig.table(0), batch));
    op.output = rig.poisoned<Bf16>(width);
  }
  std::byte* const workspace = rig.workspace(ops[0]);
  rig.step(batch, [&] {
    for (const AttentionOp& op : ops) rig.stream().run(op, workspace);
  });
  const std::vector<Bf16> first = rig.download(ops[0].output, width);
  rig.expect_output(0, chunks, batch, first);
  for (const AttentionOp& op : ops) EXPECT_TRUE(same_bits(rig.download(op.output, width), first));
}

TEST_P(DeviceTest, AttentionGoesOnFromSharedAndCopiedBlocks) {
  for (const int prompt_rows : {37, 42, 48}) {
    AttentionRig rig(device(), {{{4, 2, 64}}}, 12);
    rig.add_sequence();
    rig.prefill(0, prompt_rows);
    rig.fork(0);
    rig.check({{0, 1}, {1, 1}});
    rig.check({{1, 14}, {0, 3}});
  }
}

// Decodes as the runner does. The head's row for a token is the embedding of the one before it, so
// that each step picks the next token of the sequence by a wide margin.
class Decoder {
 public:
  static constexpr int kMostRows = 16;

  explicit Decoder(AttentionRig& rig) : rig_(rig), width_(rig.op(0, 1).shape.qkv_width()) {
    std::vector<Bf16> rows = rig.table(0);
    table_ = rig.matrix(kVocabulary, width_, rows);
    std::rotate(rows.begin(), rows.end() - width_, rows.end());
    head_ = rig.matrix(kVocabulary, width_, rows);
    scratch_bytes_ = 2 * kMiB + rig.sizing().workspace_bytes(rig.op(0, kMostRows)) +
                     rig.sizing().workspace_bytes(head_op(kMostRows)) +
                     rig.sizing().workspace_bytes(pick_op(kMostRows));
    scratch_ = rig.poisoned(scratch_bytes_);
  }

  void launch(const std::vector<int>& sequences) {
    if (std::ssize(in_flight_) == rig_.sizing().traits().steps_in_flight) wait();
    Step& step = steps_.emplace_back();
    for (const int sequence : sequences) step.chunks.push_back({sequence, 1});
    step.batch = rig_.next_batch(step.chunks);
    Batch batch = step.batch;
    for (int row = 0; row < std::ssize(sequences); ++row) {
      const int slot = sequences[row];
      batch.picks.push_back({.row = row, .slot = slot});
      if (std::exchange(has_token_[slot], true)) batch.tokens[row] = token_in_slot(slot);
    }
    rig_.stream().launch(batch, /*repeatable=*/true, [&](StepExtent extent) {
      for (const int count : {extent.rows, extent.picks}) {
        EXPECT_GE(count, sequences.size());
        EXPECT_LE(count, std::bit_ceil(sequences.size()));
      }
      issue(extent);
    });
    rig_.stream().copy(reinterpret_cast<std::byte*>(output_of(steps_.size() - 1)), scratch_,
                       std::ssize(sequences) * output_width() * int64_t{sizeof(Bf16)});
    in_flight_.push_back(&step);
  }

  void finish_and_check() {
    while (!in_flight_.empty()) wait();
    for (size_t index = 0; index < steps_.size(); ++index) {
      SCOPED_TRACE(fmt::format("step {}", index));
      const Step& step = steps_[index];
      rig_.expect_output(0, step.chunks, step.batch,
                         rig_.download(output_of(index), kMostRows * output_width()));
    }
    EXPECT_TRUE(rig_.is_poisoned(scratch_ + used_bytes_, scratch_bytes_ - used_bytes_));
    rig_.check_canaries();
  }

 private:
  static constexpr int kVocabulary = AttentionRig::kVocabulary;
  static constexpr int kMostSteps = 64;

  struct Step {
    std::vector<Chunk> chunks;
    Batch batch;
  };

  int64_t output_width() const {
    return int64_t{rig_.op(0, 1).shape.heads} * rig_.op(0, 1).shape.head_size;
  }
  Bf16* output_of(size_t step) const { return outputs_ + step * kMostRows * output_width(); }
  LinearOp head_op(int rows) const {
    return {.rows = rows, .weight = head_, .epilogue = Epilogue::kStoreFloat};
  }
  static PickOp pick_op(int picks) { return {.vocabulary_size = kVocabulary, .pick_count = picks}; }

  void issue(StepExtent extent) {
    Stream& stream = rig_.stream();
    Arena arena(scratch_, scratch_bytes_);
    const auto run = [&](const auto& op) {
      stream.run(op, arena.take(rig_.sizing().workspace_bytes(op)));
    };
    AttentionOp attention = rig_.op(0, extent.rows);
    attention.output = arena.take<Bf16>(extent.rows * output_width());
    attention.qkv = arena.take<Bf16>(int64_t{extent.rows} * width_);
    Bf16* const picked = arena.take<Bf16>(int64_t{extent.picks} * width_);
    LinearOp head = head_op(extent.picks);
    PickOp pick = pick_op(extent.picks);
    head.input = picked;
    head.output = pick.logits = arena.take<float>(int64_t{extent.picks} * kVocabulary);

    stream.run(EmbedOp{table_, extent.rows, attention.qkv});
    stream.run(GatherOp{attention.qkv, width_, 0, extent.picks, picked});
    run(attention);
    run(head);
    run(pick);
    used_bytes_ = std::max(used_bytes_, arena.highest_used_bytes());
  }

  void wait() {
    std::vector<PickResult> results;
    rig_.stream().wait(results);
    const std::vector<TokenId>& tokens = in_flight_.front()->batch.tokens;
    in_flight_.pop_front();
    ASSERT_EQ(results.size(), tokens.size());
    for (size_t row = 0; row < tokens.size(); ++row) {
      EXPECT_EQ(results[row].token, (tokens[row] + 1) % kVocabulary) << "row " << row;
    }
  }

  AttentionRig& rig_;
  const int width_;
  Bf16* const outputs_ = rig_.poisoned<Bf16>(output_width() * kMostSteps * kMostRows);
  Matrix table_;
  Matrix head_;
  std::byte* scratch_ = nullptr;
  int64_t scratch_bytes_ = 0;
  int64_t used_bytes_ = 0;
  bool has_token_[kMostRows]{};
  std::deque<Step> steps_;
  std::deque<const Step*> in_flight_;
};

TEST_P(DeviceTest, RepeatableStepsDecodeThroughSlots) {
  AttentionRig rig(device(), {{{4, 2, 64}}}, 128);
  const int prompt_rows[] = {3, 14, 700, 31, 0, 60, 250, 16, 126, 9, 45};
  for (int sequence = 0; sequence < std::ssize(prompt_rows); ++sequence) {
    rig.add_sequence();
    rig.prefill(sequence, prompt_rows[sequence]);
  }
  // Steps of one extent differ in their number of segments, and go from short contexts to long.
  const std::vector<std::vector<int>> steps = {{0},
                                               {1},
                                               {2},
                                               {0, 1, 3},
                                               {6, 2, 5, 4},
                                               {4, 0, 8},
                                               {7, 1},
                                               {2, 6},
                                               {0, 1, 3, 4, 5},
                                               {10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0},
                                               {4},
                                               {8, 7, 2, 1},
                                               {9, 3, 0},
                                               {2, 4, 6, 8, 10, 1, 3},
                                               {0, 1, 2, 3, 4, 5, 6, 7, 8}};
  Decoder decoder(rig);
  for (int round = 0; round < 3; ++round) {
    for (const std::vector<int>& sequences : steps) decoder.launch(sequences);
  }
  decoder.finish_and_check();
  rig.expect_free_pages_untouched();
}

TEST_P(CpuTest, AttentionTakesOtherHeadSizes) {
  const std::unique_ptr<Device> device = open(2);
  for (const int head_size : {16, 48, 80, 96, 256}) {
    check_mixed_steps(*device, {{{2, 1, head_size}}});
  }
  check_mixed_steps(*device, {{{53, 1, 16}}});
}

// Sequence 0's outputs, when its rows come in those chunks between two neighbours.
std::vector<Bf16> outputs_in_chunks(AttentionRig& rig, const std::vector<int>& chunk_rows) {
  for (int i = 0; i < 3; ++i) rig.add_sequence();
  const AttentionShape shape = rig.op(0, 1).shape;
  const int64_t width = int64_t{shape.heads} * shape.head_size;
  std::vector<Bf16> joined;
  for (size_t step = 0; step < chunk_rows.size(); ++step) {
    const int rows = chunk_rows[step];
    const int rows_before = static_cast<int>(step % 3);
    std::vector<Chunk> chunks{{0, rows}};
    if (rows_before > 0) chunks = {{1, rows_before}, {0, rows}, {2, 1}};
    const std::vector<Bf16> output = rig.run(rig.next_batch(chunks))[0];
    const Bf16* const first = output.data() + rows_before * width;
    joined.insert(joined.end(), first, first + rows * width);
  }
  return joined;
}

TEST_P(CpuTest, AttentionGivesARowTheSameBitsHoweverItIsChunked) {
  constexpr int kTokens = 400;
  const std::vector<int> chunkings[] = {std::vector<int>(kTokens, 1),
                                        {1, 2, 3, 4, 5, 6, 7, 99, 1, 1, 126, 2, 17, 126}};
  const std::unique_ptr<Device> one_thread = open(1);
  const std::unique_ptr<Device> five_threads = open(5);
  for (const AttentionShape shape :
       {AttentionShape{6, 2, 64}, AttentionShape{7, 1, 80, 150}, AttentionShape{2, 2, 128, 21},
        AttentionShape{4, 1, 48, 140, true, CacheFormat::kFp8}}) {
    const std::vector<LayerSpec> layers{{.shape = shape, .has_norms = true}};
    AttentionRig alone(*one_thread, layers, 32);
    const std::vector<Bf16> expected = outputs_in_chunks(alone, {kTokens});
    for (const std::vector<int>& chunk_rows : chunkings) {
      AttentionRig rig(*five_threads, layers, 80, /*page_seed=*/chunk_rows.size());
      EXPECT_TRUE(same_bits(outputs_in_chunks(rig, chunk_rows), expected))
          << chunk_rows.size() << " chunks, head size " << shape.head_size;
    }
  }
}

}  // namespace
}  // namespace plimsoll
