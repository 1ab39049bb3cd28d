#pragma once

#include "device/cpu/attention_pages.h"
#include "device/cpu/tile.h"

namespace plimsoll::cpu {

// Online softmax over spans that start at multiples of kSpanTokens in the sequence. A token that a
// query does not see has a weight of exactly 0, and a span that it does not see rescales by exactly
// 1, so its result is the same whichever queries share its tile.
template <typename V>
class AttentionKernel {
 public:
  static void normalise_and_turn(Bf16* head, int head_size, const RmsNorm& norm,
                                 const Turns& turns) {
    float values[kLargestHeadSize];
    const float scale = norm.weight ? V::inverse_rms(head, head_size, norm.epsilon) : 1;
    for (int i = 0; i < head_size; i += V::kLanes) {
      const Floats some = V::load(head + i);
      V::store(values + i,
               norm.weight ? some * scale * (V::load(norm.weight + i) + norm.offset) : some);
    }
    for (int i = 0; i < turns.pair_count; i += V::kLanes) {
      const int count = turns.pair_count - i;
      const Floats cosines = V::load(turns.cosines + i, count);
      const Floats sines = V::load(turns.sines + i, count);
      const Floats first = V::load(values + i, count);
      const Floats second = V::load(values + turns.pair_count + i, count);
      V::store(values + i, first * cosines - second * sines, count);
      V::store(values + turns.pair_count + i, second * cosines + first * sines, count);
    }
    for (int i = 0; i < head_size; i += V::kLanes) V::store(head + i, V::load(values + i));
  }

  static void attend(const AttentionTask& task) {
    start_queries(task);
    const AttentionScratch& scratch = task.scratch;
    const int end_token = scratch.end_tokens[task.query_count - 1];
    const int tile_count = ceil_div(task.query_count, kTileRows);
    Span span;
    span.score_scale = task.score_scale;
    span.start = scratch.first_tokens[0] / kSpanTokens * kSpanTokens;
    for (; span.start < end_token; span.start += kSpanTokens) {
      find_keys(task, span);
      for (int tile = 0, query = 0; tile < tile_count; ++tile) {
        const int count = ceil_div(task.query_count - query, tile_count - tile);
        const int first = std::max(scratch.first_tokens[query] - span.start, 0);
        span.first = first / kBlockTokens * kBlockTokens;
        span.end = std::min(scratch.end_tokens[query + count - 1] - span.start, int{kSpanTokens});
        span.fetch_step_bytes = tile == 0 ? kLineBytes : 0;
        if (first < span.end) attend_tile<kTileRows>(task, span, query, count);
        query += count;
      }
    }
    finish_queries(task);
  }

 private:
  using Floats = typename V::Floats;
  using Words = typename V::Words;
  using Operand = typename V::Operand;

  static constexpr int kSpanBlocks = kSpanTokens / kBlockTokens;
  static constexpr float kUnseen = -std::numeric_limits<float>::infinity();
  static_assert(kSpanTokens + kWidestStrip <= kSliceColumns);

  struct Span {
    alignas(kLineBytes) float scores[kTileRows * kSliceColumns];
    alignas(kLineBytes) Operand weights[kTileRows * kSliceColumns];
    float rescales[kTileRows];
    const Bf16* keys[2 * kSpanBlocks];  // of this span and the next
    float score_scale;
    int start;
    int first;  // the tile's tokens, counted from `start`
    int end;
    int fetch_step_bytes;  // the first tile fetches for the others
  };

  struct QueryPlace {
    int64_t row;  // in the segment
    int64_t head;
  };

  static QueryPlace place_of(const AttentionTask& task, int query) {
    const int group = task.op.shape.heads / task.op.shape.kv_heads;
    const int number = task.first_query + query;
    return {number / group, int64_t{task.kv_head} * group + number % group};
  }

  static const Bf16* query_of(const AttentionTask& task, QueryPlace place) {
    return task.op.qkv + place.head * task.op.shape.q_stride() +
           (task.segment.first_row + place.row) * task.op.shape.qkv_width();
  }

  static Operand* query_operands(const AttentionTask& task, int query) {
    return reinterpret_cast<Operand*>(task.scratch.queries) + query * kSliceColumns;
  }

  static void start_queries(const AttentionTask& task) {
    const AttentionShape shape = task.op.shape;
    AttentionScratch& scratch = task.scratch;
    std::fill_n(scratch.outputs, task.query_count * shape.head_size, 0.0F);
    for (int query = 0; query < task.query_count; ++query) {
      const QueryPlace place = place_of(task, query);
      const Bf16* const from = query_of(task, place);
      for (int channel = 0; channel < shape.head_size; channel += V::kLanes) {
        V::store(query_operands(task, query) + channel, V::load(from + channel));
      }
      V::store(scratch.weight_sums[query], Floats{});
      scratch.largest_scores[query] = std::numeric_limits<float>::lowest();
      const int end = task.segment.cached_tokens + static_cast<int>(place.row) + 1;
      const RowSpan causal{shape.window_tokens > 0 ? std::max(end - shape.window_tokens, 0) : 0,
                           end};
      const RowSpan seen = task.seen_tokens != nullptr ? task.seen_tokens[place.row] : causal;
      scratch.first_tokens[query] = seen.first;
      scratch.end_tokens[query] = seen.end;
    }
  }

  static void finish_queries(const AttentionTask& task) {
    const AttentionShape shape = task.op.shape;
    for (int query = 0; query < task.query_count; ++query) {
      const QueryPlace place = place_of(task, query);
      const int64_t row = task.segment.first_row + place.row;
      Bf16* const to = task.op.output + (row * shape.heads + place.head) * shape.head_size;
      const float* const sums = task.scratch.outputs + query * shape.head_size;
      const float scale = 1 / V::sum_of_lanes(V::load(task.scratch.weight_sums[query]));
      const Bf16* const gates = query_of(task, place) + shape.head_size;
      for (int channel = 0; channel < shape.head_size; channel += V::kLanes) {
        // Unseen tokens can change the sign of a zero. Adding 0 makes it positive.
        const Floats mean = (V::load(sums + channel) + 0.0F) * scale;
        V::store(to + channel, shape.is_gated ? mean * sigmoid(V::load(gates + channel)) : mean);
      }
    }
  }

  PLIMSOLL_INLINE static Floats sigmoid(Floats x) {
    const Floats decay = V::exp(V::as_floats(V::as_words(x) | 0x80000000U));
    return (x < 0.0F ? decay : V::splat(1)) / (1.0F + decay);
  }

  // The float bits of the Fp8 in the lowest byte of each word.
  PLIMSOLL_INLINE static Words widen(Words codes) {
    const Floats normal = V::as_floats(((codes & 0x7fU) << 20) + (120U << 23));
    const Floats subnormal = normal + normal - 0x1p-6F;
    return V::as_words(subnormal < normal ? subnormal : normal) | ((codes & 0x80U) << 24);
  }

  static void widen_block(const uint8_t* codes, int64_t count, Bf16* to) {
    for (int64_t i = 0; i < count; i += 2 * V::kLanes) {
      typename V::Halves pairs;
      std::memcpy(&pairs, codes + i, sizeof(pairs));
      const Words both = __builtin_convertvector(pairs, Words);
      const Words widened = (widen(both) >> 16) | widen(both >> 8);
      std::memcpy(to + i, &widened, sizeof(widened));
    }
  }

  // Blocks that the task does not see may have no page, so the nearest one stands in.
  static void find_keys(const AttentionTask& task, Span& span) {
    const int first_block = task.scratch.first_tokens[0] / kBlockTokens;
    const int last_block = (task.scratch.end_tokens[task.query_count - 1] - 1) / kBlockTokens;
    for (int i = 0; i < 2 * kSpanBlocks; ++i) {
      const int block = std::clamp(span.start / kBlockTokens + i, first_block, last_block);
      const int32_t page = task.pages.page_of_block(block);
      if (task.op.shape.cache_format == CacheFormat::kBf16) {
        span.keys[i] = keys_in_page(task.op, page, task.kv_head);
        continue;
      }
      const int64_t count = block_elements(task.op.shape);
      Bf16* const widened = task.widened + block % kSpanBlocks * count;
      span.keys[i] = widened;
      if (i < kSpanBlocks && block == span.start / kBlockTokens + i) {
        widen_block(head_in_page<uint8_t>(task.op, page, task.kv_head), count, widened);
      }
    }
  }

  template <int kRows>
  static void attend_tile(const AttentionTask& task, Span& span, int query, int count) {
    if constexpr (kRows > 1) {
      if (count < kRows) return attend_tile<kRows - 1>(task, span, query, count);
    }
    constexpr int kVectors = tile_vectors<V>(kRows);
    constexpr int kChannels = kVectors * V::kLanes;
    const int head_size = task.op.shape.head_size;
    score<kRows, kVectors>(query_operands(task, query), head_size, span);
    weigh(task.scratch, span, query, kRows);
    float* const outputs = task.scratch.outputs + query * head_size;
    int channel = 0;
    for (; channel + kChannels <= head_size; channel += kChannels) {
      add_values<kRows, kVectors>(span, head_size, channel, outputs);
    }
    if constexpr (kChannels > kPanelOutputs) {
      for (; channel < head_size; channel += kPanelOutputs) {
        add_values<kRows, kPanelOutputs / V::kLanes>(span, head_size, channel, outputs);
      }
    }
  }

  // Fetches each block's values while it reads its keys.
  template <int kRows, int kVectors>
  [[gnu::noinline]] static void score(const Operand* queries, int head_size, Span& span) {
    using ScoreTile = Tile<V, kRows, kVectors>;
    const Lookahead ahead{values_offset(head_size) * int64_t{sizeof(Bf16)}, span.fetch_step_bytes};
    for (int token = span.first; token < span.end; token += ScoreTile::kOutputs) {
      const Bf16* panels[ScoreTile::kPanels];
      PLIMSOLL_UNROLL
      for (int panel = 0; panel < ScoreTile::kPanels; ++panel) {
        panels[panel] = span.keys[token / kBlockTokens + panel] + token % kBlockTokens * 2;
      }
      ScoreTile tile;
      tile.clear();
      tile.accumulate(queries, panels, head_size / 2, ahead);
      tile.store(span.scores + token, kSliceColumns);
    }
  }

  // Turns scores into weights, and moves each query's running softmax on.
  [[gnu::noinline]] static void weigh(AttentionScratch& scratch, Span& span, int first_query,
                                      int count) {
    const int first = span.first;
    const int end = round_up(span.end, V::kLanes);
    const float scale = span.score_scale;
    for (int row = 0; row < count; ++row) {
      const int query = first_query + row;
      float* const scores = span.scores + row * kSliceColumns;
      const int first_seen = std::clamp(scratch.first_tokens[query] - span.start, first, end);
      const int end_seen = std::clamp(scratch.end_tokens[query] - span.start, first, end);
      std::fill(scores + first, scores + first_seen, kUnseen);
      std::fill(scores + end_seen, scores + end, kUnseen);

      const Floats before = V::splat(scratch.largest_scores[query]);
      Floats largest = before;
      for (int token = first; token < end; token += V::kLanes) {
        largest = V::larger(largest, V::load(scores + token));
      }
      scratch.largest_scores[query] = V::largest_lane(largest);
      const Floats rescale = V::exp((before - scratch.largest_scores[query]) * scale);
      span.rescales[row] = rescale[0];
    }
    // A loop of its own, so that the rows' chains of latency above overlap.
    for (int row = 0; row < count; ++row) {
      const int query = first_query + row;
      const float largest = scratch.largest_scores[query];
      Floats sum = V::load(scratch.weight_sums[query]) * span.rescales[row];
      for (int i = row * kSliceColumns + first; i < row * kSliceColumns + end; i += V::kLanes) {
        const Floats weights = V::exp((V::load(span.scores + i) - largest) * scale);
        V::store(span.weights + i, weights);
        sum += weights;
      }
      V::store(scratch.weight_sums[query], sum);
    }
  }

  // Fetches the next span's keys while it reads this one's values.
  template <int kRows, int kVectors>
  [[gnu::noinline]] static void add_values(const Span& span, int head_size, int channel,
                                           float* outputs) {
    using ValueTile = Tile<V, kRows, kVectors>;
    const int64_t offset = values_offset(head_size) + panel_index(channel, 0, kBlockTokens);
    ValueTile tile;
    tile.load(outputs + channel, head_size);
    tile.scale_rows(span.rescales);
    for (int token = span.first; token < span.end; token += kBlockTokens) {
      const Bf16* const* const keys = span.keys + token / kBlockTokens;
      const Bf16* panels[ValueTile::kPanels];
      PLIMSOLL_UNROLL
      for (int panel = 0; panel < ValueTile::kPanels; ++panel) {
        panels[panel] = keys[0] + offset + panel * kPanelOutputs * kBlockTokens;
      }
      const int64_t to_next_keys = keys[kSpanBlocks] - keys[0] - values_offset(head_size);
      tile.accumulate(span.weights + token, panels,
                      ceil_div(std::min(span.end - token, int{kBlockTokens}), 2),
                      {to_next_keys * int64_t{sizeof(Bf16)}, span.fetch_step_bytes});
    }
    tile.store(outputs + channel, head_size);
  }
};

}  // namespace plimsoll::cpu
