#include "device/cuda/decode_plan.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "base/arithmetic.h"
#include "base/error.h"

namespace plimsoll::gpu {
namespace {

struct Split {
  int chunk_pages;
  int chunk_count;
  const DecodeChunk* context;
};

int pages_of(const DecodeChunk& context) {
  return ceil_div(context.end_token, kBlockTokens);
}

// Joining chunks takes as long as reading some pages, and longer the more chunks there are.
int most_useful_chunks(int pages) {
  constexpr int kMostUnsplitPages = 16;
  constexpr int kFewestChunkPages = 4;  // one for each warp
  constexpr int kChunksJoinedPerPageRead = 5;
  if (pages <= kMostUnsplitPages) return 1;
  return std::min(ceil_div(pages, kFewestChunkPages),
                  static_cast<int>(std::sqrt(kChunksJoinedPerPageRead * pages)));
}

}  // namespace

std::vector<DecodeChunk> split_contexts(std::span<const DecodeChunk> contexts,
                                        const DecodeLimits& limits) {
  int64_t total_pages = 0;
  for (const DecodeChunk& context : contexts) total_pages += pages_of(context);
  // Each context gets its share of one wave, rounded down so that no small second wave is left.
  std::vector<Split> splits;
  splits.reserve(contexts.size());
  for (const DecodeChunk& context : contexts) {
    const int pages = pages_of(context);
    const auto share =
        static_cast<int>(int64_t{pages} * limits.wave_chunks / std::max<int64_t>(total_pages, 1));
    const int count = share < 2 ? 1 : std::min(share, most_useful_chunks(pages));
    splits.push_back({pages / count, count, &context});
  }
  std::ranges::stable_sort(splits, std::greater{}, &Split::chunk_pages);
  if (std::ssize(splits) > limits.wave_chunks) {
    constexpr int kFewestTailPages = 12;
    for (Split& split : std::span(splits).last(limits.tail_segments)) {
      if (split.chunk_count > 1) continue;
      split.chunk_count =
          std::clamp(split.chunk_pages / kFewestTailPages, 1, DecodeLimits::kTailChunks);
    }
  }

  std::vector<DecodeChunk> chunks;
  chunks.reserve(limits.chunks);
  int partials = 0;
  for (const auto& [chunk_pages, count, context] : splits) {
    const int64_t pages = pages_of(*context);
    for (int index = 0; index < count; ++index) {
      const auto first_page = static_cast<int>(pages * index / count);
      const auto end_page = static_cast<int>(pages * (index + 1) / count);
      chunks.push_back({.row = context->row,
                        .first_page = context->first_page + first_page,
                        .first_token = index == 0 ? context->first_token : 0,
                        .end_token = std::min(end_page * kBlockTokens, context->end_token) -
                                     first_page * kBlockTokens,
                        .place = index == count - 1 ? context->place : -1,
                        .chunk = index,
                        .chunk_count = count,
                        .first_partial = partials});
    }
    if (count > 1) partials += count;
  }
  PLIMSOLL_CHECK(std::ssize(chunks) <= limits.chunks && partials <= limits.partial_chunks);
  return chunks;
}

}  // namespace plimsoll::gpu
