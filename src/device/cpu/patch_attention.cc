// One head of one picture at a time is padded to whole panels and laid out as a cache, so that the
// text's kernel serves, and a picture's result does not depend on its company.

#include "device/cpu/patch_attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/arithmetic.h"
#include "base/error.h"
#include "device/cpu/attention.h"
#include "memory/arena.h"

namespace plimsoll::cpu {
namespace {

AttentionShape one_head_of(const PatchAttentionOp& op) {
  return {.heads = 1, .kv_heads = 1, .head_size = round_up(op.head_size, kPanelOutputs)};
}

struct Workspace {
  Workspace(const PatchAttentionOp& op, int thread_count, std::byte* base) {
    constexpr int64_t kBoundlessBytes = int64_t{1} << 50;
    Arena arena(base, kBoundlessBytes);
    head.shape = one_head_of(op);
    const int blocks = ceil_div(op.rows, kBlockTokens);
    scratch = arena.take<AttentionScratch>(thread_count);
    head.qkv = arena.take<Bf16>(int64_t{op.rows} * head.shape.qkv_width());
    head.output = arena.take<Bf16>(int64_t{op.rows} * head.shape.head_size);
    head.pages = arena.take(blocks * head.shape.page_bytes());
    page_ids = arena.take<int32_t>(blocks);
    seen_tokens = arena.take<RowSpan>(op.rows);
    bytes = arena.highest_used_bytes();
  }

  AttentionOp head;
  AttentionScratch* scratch;
  int32_t* page_ids;
  RowSpan* seen_tokens;
  int64_t bytes;
};

void turn_row(const KernelSet& kernels, const PatchAttentionOp& op, int row) {
  const Patch& patch = op.patches[row];
  Turns turns;
  find_turns(op.rotary, {{0, patch.row, patch.column}}, turns);
  Bf16 padded[kLargestHeadSize] = {};
  Bf16* head = op.qkv + int64_t{row} * 3 * op.heads * op.head_size;
  for (int index = 0; index < 2 * op.heads; ++index, head += op.head_size) {
    std::copy_n(head, op.head_size, padded);
    kernels.normalise_and_turn(padded, one_head_of(op).head_size, {}, turns);
    std::copy_n(padded, op.head_size, head);
  }
}

void attend_with_head(const Processor& processor, const PatchAttentionOp& op, const Workspace& work,
                      RowSpan picture, int head) {
  const int rows = picture.end - picture.first;
  const int64_t width = int64_t{op.heads} * op.head_size;
  const int64_t padded_size = work.head.shape.head_size;
  processor.for_each_row(rows, [&](int row) {
    const Bf16* from = op.qkv + 3 * width * (picture.first + row) + int64_t{head} * op.head_size;
    Bf16* const padded = work.head.qkv + 3 * padded_size * row;
    std::fill_n(padded, 3 * padded_size, Bf16{});
    for (int part = 0; part < 3; ++part, from += width) {
      std::copy_n(from, op.head_size, padded + part * padded_size);
    }
    write_row_to_page(work.head, padded, row / kBlockTokens, row, row + 1 == rows);
  });
  processor.team.run(ceil_div(rows, kMostTaskQueries), [&](int task, int member) {
    const int first = task * kMostTaskQueries;
    const int count = std::min(rows - first, kMostTaskQueries);
    processor.kernels.attend({.op = work.head,
                              .scratch = work.scratch[member],
                              .widened = nullptr,
                              .segment = {.row_count = rows},
                              .pages = {work.page_ids, 0},
                              .kv_head = 0,
                              .first_query = first,
                              .query_count = count,
                              .score_scale = 1 / std::sqrt(static_cast<float>(op.head_size)),
                              .seen_tokens = work.seen_tokens});
    for (int row = first; row < first + count; ++row) {
      std::copy_n(work.head.output + row * padded_size, op.head_size,
                  op.output + width * (picture.first + row) + int64_t{head} * op.head_size);
    }
  });
}

}  // namespace

int64_t patch_attention_workspace_bytes(const PatchAttentionOp& op, int thread_count) {
  check_attention_shape(one_head_of(op));
  return Workspace(op, thread_count, reinterpret_cast<std::byte*>(Arena::kAlignmentBytes)).bytes;
}

void run_patch_attention(const Processor& processor, const PatchAttentionOp& op,
                         std::byte* workspace) {
  if (op.rotary.pair_count > 0) {
    processor.for_each_row(op.rows, [&](int row) { turn_row(processor.kernels, op, row); });
  }
  const Workspace work(op, processor.team.size(), workspace);
  std::iota(work.page_ids, work.page_ids + ceil_div(op.rows, kBlockTokens), 0);
  for (int first = 0; first < op.rows; first = op.patches[first].picture.end) {
    const RowSpan picture = op.patches[first].picture;
    PLIMSOLL_CHECK(picture.first == first && picture.end > first && picture.end <= op.rows);
    for (int row = first; row < picture.end; ++row) {
      const RowSpan seen = op.is_windowed ? op.patches[row].window : picture;
      work.seen_tokens[row - first] = {seen.first - first, seen.end - first};
    }
    for (int head = 0; head < op.heads; ++head)
      attend_with_head(processor, op, work, picture, head);
  }
}

}  // namespace plimsoll::cpu
