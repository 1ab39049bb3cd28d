#include "engine/step_size.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace plimsoll {
namespace {

constexpr int kPromptsForFullStep = 16;
constexpr int kEfficientRows = 256;  // fewer leave a GPU waiting for the weights
constexpr int kTileRows = 128;       // a matrix product pays for whole tiles

bool is_queue_beyond_cache(const std::map<SequenceId, Sequence*>& waiting, int64_t free_slots,
                           const CacheOutlook& outlook) {
  int64_t spare_bytes = outlook.spare_bytes();
  for (auto next = waiting.begin(); next != waiting.end() && free_slots > 0; ++next, --free_slots) {
    spare_bytes -= outlook.final_bytes(*next->second);
    if (spare_bytes < 0) return true;
  }
  return false;
}

}  // namespace

int adapt_step_rows(const BatchLimits& limits, std::span<Sequence* const> running,
                    const std::map<SequenceId, Sequence*>& waiting, const CacheOutlook& outlook) {
  int64_t streams = 0;
  int64_t prompts = std::ssize(waiting);
  for (const Sequence* const sequence : running) {
    if (sequence->unscheduled_rows() > 0) ++(sequence->is_decoding() ? streams : prompts);
  }
  if (streams == 0) return limits.rows;

  const int64_t quarter_rows = std::max(limits.rows / 4, 1);
  const int64_t tile_rows = std::min<int64_t>(quarter_rows, kTileRows);
  const int64_t rows_per_prompt = std::max<int64_t>(
      limits.rows / kPromptsForFullStep, std::min<int64_t>(quarter_rows, kEfficientRows));
  int64_t rows = std::max(prompts * rows_per_prompt, 2 * streams);
  // Sequences that start together end together, and leave the cache half empty in between. Spread
  // out, more of them run at once, and their prompts ride in steps that read the weights anyway.
  if (is_queue_beyond_cache(waiting, limits.segments - std::ssize(running), outlook)) {
    const int64_t steady_rows = streams + outlook.sustainable_rows(*waiting.begin()->second);
    rows = std::min(rows, std::max(steady_rows - tile_rows / 2, streams + tile_rows));
  }
  return static_cast<int>(std::min<int64_t>(round_up(rows, tile_rows), limits.rows));
}

}  // namespace plimsoll
