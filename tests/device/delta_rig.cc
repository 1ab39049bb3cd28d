#include "device/delta_rig.h"

#include <cmath>
#include <utility>

namespace plimsoll {
namespace {

constexpr int kAttentionPages = 64;
// What a CPU's sums, exponentials and roots in floats add up to.
constexpr double kFloatError = 1e-5;

DeltaWeights make_weights(const DeltaSpec& spec) {
  const DeltaShape shape = spec.shape;
  DeltaWeights weights{
      .shape = shape,
      .taps = random_bf16(int64_t{shape.convolved_width()} * DeltaShape::kTaps, 20, -1, 1),
      .decay_biases = random_floats(shape.value_heads, 21, -1, 1),
      .norm = random_bf16(shape.value_size, 22, 0.5F, 1.5F),
      .epsilon = 2e-5F};  // near the mean square of a first token's output, so that it shows
  for (int head = 0; head < shape.value_heads; ++head) {
    const float place =
        static_cast<float>(head) / static_cast<float>(std::max(shape.value_heads - 1, 1));
    weights.decay_logs.push_back(std::lerp(spec.lowest_decay_log, spec.highest_decay_log, place));
  }
  return weights;
}

std::vector<Bf16> make_qkvz_table(const DeltaSpec& spec) {
  const size_t width = spec.shape.convolved_width() + spec.shape.value_width();
  std::vector<Bf16> table =
      random_bf16(static_cast<int64_t>(AttentionRig::kVocabulary * width), 23, -2, 2);
  for (size_t i = width; i < table.size() && spec.key_variety < 1; ++i) {
    if (std::cmp_greater_equal(i % width, 2 * spec.shape.key_width())) continue;
    table[i] = to_bf16(std::lerp(to_float(table[i % width]), to_float(table[i]), spec.key_variety));
  }
  return table;
}

}  // namespace

DeltaRig::DeltaRig(Device& device, const DeltaSpec& spec, int sequence_count)
    : AttentionRig(device, spec.attention, kAttentionPages, 0, {spec.shape}),
      weights_(make_weights(spec)),
      qkvz_table_(make_qkvz_table(spec)),
      gates_table_(random_floats(int64_t{kVocabulary} * 2 * spec.shape.value_heads, 24, -3, 3)) {
  const DeltaShape shape = spec.shape;
  const int64_t rows = kLimits.rows;
  op_ = {.qkvz = poisoned<Bf16>(rows * (shape.convolved_width() + shape.value_width())),
         .gates = poisoned<float>(rows * 2 * shape.value_heads),
         .rows = kLimits.rows,
         .shape = shape,
         .taps = plain_vector(weights_.taps),
         .decay_logs = upload(weights_.decay_logs),
         .decay_biases = upload(weights_.decay_biases),
         .norm = {plain_vector(weights_.norm), weights_.epsilon},
         .cache_group = layer_count(),
         .pages = poisoned(kPages * shape.page_bytes()),
         .output = poisoned<Bf16>(rows * shape.value_width())};
  workspace_ = workspace(op_);
  for (int layer = 0; layer < layer_count(); ++layer) {
    AttentionOp call = op(layer, kLimits.rows);
    call.qkv = poisoned<Bf16>(rows * call.shape.qkv_width());
    call.output = poisoned<Bf16>(rows * call.shape.heads * call.shape.head_size);
    attention_calls_.emplace_back(call, workspace(call));
  }
  const double operand_error = sizing().traits().is_host ? kFloatError : kBf16Error;
  for (int i = 0; i < sequence_count; ++i) {
    add_sequence();
    sequences_.push_back({DeltaReference(weights_, operand_error), take_page()});
  }
}

int32_t DeltaRig::take_page() {
  PLIMSOLL_CHECK(free_page_count_ > 0);
  return --free_page_count_;
}

void DeltaRig::fork(int sequence) {
  AttentionRig::fork(sequence);
  move_on(sequence);
  sequences_.push_back(sequences_[sequence]);
}

Batch DeltaRig::batch_with_states(const std::vector<Chunk>& chunks) {
  Batch batch = next_batch(chunks);
  PageTable& table = batch.page_tables.emplace_back();
  for (const Chunk& chunk : chunks) {
    Sequence& sequence = sequences_[chunk.sequence];
    if (std::exchange(sequence.moves_on, false)) {
      table.pages.push_back(sequence.page);
      left_pages_.push_back(
          {sequence.page, download(address_of(sequence.page), op_.shape.page_bytes())});
      sequence.page = take_page();
    }
    table.pages.push_back(sequence.page);
    table.offsets.push_back(static_cast<int32_t>(table.pages.size()));
    table.first_blocks.push_back(0);
  }
  return batch;
}

template <typename T>
void DeltaRig::fill(const T* buffer, const std::vector<T>& table, const Batch& batch) {
  const std::vector<T> rows = rows_of_tokens(table, batch);
  stream().upload(reinterpret_cast<std::byte*>(const_cast<T*>(buffer)),
                  std::as_bytes(std::span(rows)));
}

std::vector<Bf16> DeltaRig::launch(const Batch& batch, bool repeatable) {
  const int64_t output_count = std::ssize(batch.tokens) * op_.shape.value_width();
  fill(op_.qkvz, qkvz_table_, batch);
  fill(op_.gates, gates_table_, batch);
  poison(reinterpret_cast<std::byte*>(op_.output), output_count * int64_t{sizeof(Bf16)});
  for (int layer = 0; layer < layer_count(); ++layer) {
    fill(attention_calls_[layer].first.qkv, table(layer), batch);
  }
  stream().launch(batch, repeatable, [&](StepExtent extent) {
    for (auto& [call, call_workspace] : attention_calls_) {
      call.rows = extent.rows;
      stream().run(call, call_workspace);
    }
    op_.rows = extent.rows;
    stream().run(op_, workspace_);
  });
  std::vector<PickResult> results;
  stream().wait(results);
  check_canaries();
  return download(op_.output, output_count);
}

std::vector<Bf16> DeltaRig::run(const std::vector<Chunk>& chunks) {
  return launch(batch_with_states(chunks), /*repeatable=*/false);
}

void DeltaRig::check(const std::vector<Chunk>& chunks, bool repeatable) {
  const Batch batch = batch_with_states(chunks);
  const std::vector<Bf16> output = launch(batch, repeatable);
  for (int layer = 0; layer < layer_count(); ++layer) {
    const AttentionOp& call = attention_calls_[layer].first;
    expect_output(
        layer, chunks, batch,
        download(call.output, std::ssize(batch.tokens) * call.shape.heads * call.shape.head_size));
  }

  const DeltaShape shape = op_.shape;
  const size_t width = shape.value_width();
  const size_t qkvz_width = shape.convolved_width() + width;
  const size_t gates_width = size_t{2} * shape.value_heads;
  for (size_t index = 0; index < chunks.size(); ++index) {
    const Segment segment = batch.segments[index];
    std::vector<Expected> expected;
    for (int row = 0; row < segment.row_count; ++row) {
      const TokenId token = batch.tokens[segment.first_row + row];
      sequences_[chunks[index].sequence].reference.add_row(
          std::span(qkvz_table_).subspan(token * qkvz_width, qkvz_width),
          std::span(gates_table_).subspan(token * gates_width, gates_width), expected);
    }
    const auto found = std::span(output).subspan(segment.first_row * width, expected.size());
    EXPECT_TRUE(all_near(to_doubles(found), expected)) << fmt::format(
        "segment {} of {}: {} rows after {} tokens; {} value heads on {}", index, chunks.size(),
        segment.row_count, segment.cached_tokens, shape.value_heads, shape.key_heads);
  }
}

void DeltaRig::expect_other_pages_untouched() {
  expect_free_pages_untouched();
  EXPECT_TRUE(is_poisoned(op_.pages, free_page_count_ * op_.shape.page_bytes()));
  for (const LeftPage& left : left_pages_) {
    EXPECT_TRUE(same_bits(download(address_of(left.page), op_.shape.page_bytes()), left.bytes))
        << "page " << left.page;
  }
}

}  // namespace plimsoll
