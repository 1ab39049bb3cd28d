#include "device/cpu/attention.h"

#include <span>

#include "base/error.h"
#include "base/fp8.h"
#include "device/cpu/attention_pages.h"

namespace plimsoll::cpu {
namespace {

SegmentPages pages_of(const PageTable& table, size_t segment) {
  return {table.pages.data() + table.offsets[segment], table.first_blocks[segment]};
}

void store(Bf16& to, Bf16 value) {
  to = value;
}

void store(Fp8& to, Bf16 value) {
  to = to_fp8(to_float(value));
}

// Values are multiplied two tokens at a time, so the last token's partner must not be left as NaN.
template <typename Element>
void write_to_page(const AttentionOp& op, const Bf16* row, int32_t page, int slot,
                   bool clear_partner) {
  const AttentionShape shape = op.shape;
  for (int kv_head = 0; kv_head < shape.kv_heads; ++kv_head) {
    const Bf16* const key = row + shape.heads * shape.q_stride() + kv_head * shape.head_size;
    const Bf16* const value = key + shape.kv_heads * shape.head_size;
    auto* const keys = head_in_page<Element>(op, page, kv_head);
    Element* const values = keys + values_offset(shape.head_size);
    for (int channel = 0; channel < shape.head_size; channel += 2) {
      Element* const to = keys + panel_index(slot, channel, shape.head_size);
      store(to[0], key[channel]);
      store(to[1], key[channel + 1]);
    }
    for (int panel = 0; panel < shape.head_size; panel += kPanelOutputs) {
      Element* to = values + panel_index(panel, slot, kBlockTokens);
      for (int channel = panel; channel < panel + kPanelOutputs; ++channel, to += 2) {
        store(to[0], value[channel]);
        if (clear_partner) to[1] = Element{0};
      }
    }
  }
}

void prepare_row(const KernelSet& kernels, const Batch& batch, const AttentionOp& op, int row) {
  const AttentionShape shape = op.shape;
  Bf16* const heads = op.qkv + int64_t{row} * shape.qkv_width();
  Turns turns;
  find_turns(op.rotary, batch.positions[row], turns);
  Bf16* head = heads;
  for (int i = 0; i < shape.heads; ++i, head += shape.q_stride()) {
    kernels.normalise_and_turn(head, shape.head_size, op.q_norm, turns);
  }
  for (int i = 0; i < shape.kv_heads; ++i, head += shape.head_size) {
    kernels.normalise_and_turn(head, shape.head_size, op.k_norm, turns);
  }

  const auto segment = std::ranges::upper_bound(batch.segments, row, {}, &Segment::first_row) - 1;
  const SegmentPages pages =
      pages_of(batch.page_tables[op.cache_group], segment - batch.segments.begin());
  const int token = segment->cached_tokens + row - segment->first_row;
  const bool is_last = row + 1 == segment->first_row + segment->row_count;
  write_row_to_page(op, heads, pages.page_of_block(token / kBlockTokens), token, is_last);
}

// One thread's AttentionScratch, and then its widened span.
int64_t scratch_bytes(const AttentionShape& shape) {
  const int blocks = shape.cache_format == CacheFormat::kFp8 ? kSpanTokens / kBlockTokens : 0;
  return int64_t{sizeof(AttentionScratch)} + blocks * block_elements(shape) * int64_t{sizeof(Bf16)};
}

}  // namespace

void find_turns(const Rotary& rotary, const Position& position, Turns& turns) {
  turns.pair_count = rotary.pair_count;
  for (int i = 0; i < rotary.pair_count; ++i) {
    const RotaryPair pair = rotary.pairs[i];
    const float angle = static_cast<float>(position.axes[pair.axis]) * pair.radians_per_position;
    turns.cosines[i] = std::cos(angle) * rotary.scale;
    turns.sines[i] = std::sin(angle) * rotary.scale;
  }
}

void write_row_to_page(const AttentionOp& op, const Bf16* row, int32_t page, int token,
                       bool is_last) {
  const auto write =
      op.shape.cache_format == CacheFormat::kFp8 ? write_to_page<Fp8> : write_to_page<Bf16>;
  write(op, row, page, token % kBlockTokens, is_last && token % 2 == 0);
}

void check_attention_shape(const AttentionShape& shape) {
  if (shape.head_size <= 0 || shape.head_size % kPanelOutputs != 0 ||
      shape.head_size > kLargestHeadSize) {
    fail_input(
        "the CPU has no attention kernel for a head size of {}\n"
        "  choose a model whose head size is a multiple of {}, up to {}",
        shape.head_size, kPanelOutputs, kLargestHeadSize);
  }
  if (shape.kv_heads <= 0 || shape.heads <= 0 || shape.heads % shape.kv_heads != 0) {
    fail_input("{} attention heads cannot share {} KV heads evenly\n  check the model's config",
               shape.heads, shape.kv_heads);
  }
}

int64_t attention_workspace_bytes(const AttentionOp& op, int thread_count) {
  check_attention_shape(op.shape);
  if (op.rotary.pair_count > op.shape.head_size / 2) {
    fail_input("a head of {} channels cannot turn {} pairs of them\n  check the model's config",
               op.shape.head_size, op.rotary.pair_count);
  }
  // A segment has at least one row.
  return thread_count * scratch_bytes(op.shape) + op.rows * int64_t{sizeof(int)};
}

void run_attention(const Processor& processor, const Batch& batch, const AttentionOp& op,
                   std::byte* workspace) {
  PLIMSOLL_CHECK(static_cast<size_t>(op.rows) == batch.tokens.size());
  PLIMSOLL_CHECK(batch.segments.size() <= batch.tokens.size());
  processor.for_each_row(op.rows, [&](int row) { prepare_row(processor.kernels, batch, op, row); });

  const int threads = processor.team.size();
  const int group = op.shape.heads / op.shape.kv_heads;
  // A KV head's queries are parted only when threads would be left without work.
  const int task_queries = std::min(ceil_div(op.rows * op.shape.heads, threads), kMostTaskQueries);
  const auto tasks_per_kv_head = [&](const Segment& segment) {
    return ceil_div(segment.row_count * group, task_queries);
  };
  const std::span first_tasks(reinterpret_cast<int*>(workspace + threads * scratch_bytes(op.shape)),
                              batch.segments.size());
  int task_count = 0;
  for (size_t index = 0; index < first_tasks.size(); ++index) {
    first_tasks[index] = task_count;
    task_count += tasks_per_kv_head(batch.segments[index]) * op.shape.kv_heads;
  }

  processor.team.run(task_count, [&](int task, int member) {
    const size_t index = std::ranges::upper_bound(first_tasks, task) - first_tasks.begin() - 1;
    const Segment& segment = batch.segments[index];
    const int parts = tasks_per_kv_head(segment);
    const int number = task - first_tasks[index];
    // Later rows see more tokens. They go first, so that the job ends on short tasks.
    const int first_query = (parts - 1 - number % parts) * task_queries;
    std::byte* const scratch = workspace + member * scratch_bytes(op.shape);
    processor.kernels.attend(
        {.op = op,
         .scratch = *reinterpret_cast<AttentionScratch*>(scratch),
         .widened = reinterpret_cast<Bf16*>(scratch + sizeof(AttentionScratch)),
         .segment = segment,
         .pages = pages_of(batch.page_tables[op.cache_group], index),
         .kv_head = number / parts,
         .first_query = first_query,
         .query_count = std::min(task_queries, segment.row_count * group - first_query),
         .score_scale = 1 / std::sqrt(static_cast<float>(op.shape.head_size))});
  });
}

}  // namespace plimsoll::cpu
