#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/block_pool.h"
#include "engine/logit_edits.h"
#include "engine/prompt_image.h"
#include "engine/snapshot_plan.h"
#include "engine/token_positions.h"

namespace plimsoll {

// Rises with arrival, so the lower of two ids is the older sequence.
using SequenceId = int64_t;

// Bytes that set a prefix apart from `token` on, beside the tokens: a salt, an image's hash.
struct KeyExtra {
  int token = 0;
  std::string bytes;
};

// One choice of one request, as it is handed to the scheduler.
struct SequenceSpec {
  SequenceId id = 0;
  std::vector<TokenId> prompt;
  int max_output_tokens = 0;
  int min_output_tokens = 0;   // until then, the edits' barred tokens cannot be sampled
  bool may_stop_early = true;  // between those two lengths
  Pick sampling;               // the seed, top_count and the settings
  LogitEdits edits;
  std::optional<int> prompt_top_count;  // set: score the prompt too
  std::vector<KeyExtra> key_extras;
  std::vector<PromptPiece> pieces;  // in the prompt's order
  // Waits until this sequence has computed the prompt, then shares its blocks.
  std::optional<SequenceId> leader;
  bool is_masked = false;  // it waits for Scheduler::set_mask() before each token
  int opening_tokens = 0;  // of the prompt, which other requests may well start with too
};

// In a group of states, the last block is the sequence's own. Those before it are snapshots, held
// until the step that starts from them has completed.
struct BlockTable {
  std::vector<BlockId> blocks;  // by position; those before first_held are stale
  int first_held = 0;
  std::vector<int> snapshot_tokens;  // what each snapshot is the state after
  int reply_snapshot_tokens = 0;     // the same, for the last that the reply has left in the cache
};

// The scheduler's state of a sequence.
struct Sequence {
  explicit Sequence(SequenceSpec sequence_spec);

  // With the token that is being sampled, whose id only the device knows.
  int length() const { return static_cast<int>(tokens.size()) + pending_samples; }
  int output_tokens() const { return length() - prompt_tokens; }
  // Rows that are still to be scheduled. The last token of a reply is never fed back.
  int unscheduled_rows() const;
  bool is_decoding() const { return unscheduled_rows() == 1 && output_tokens() > 0; }
  bool awaits_mask() const { return spec.is_masked && mask.empty(); }
  bool is_scoring() const { return spec.prompt_top_count && scored_rows < prompt_tokens - 1; }

  // Of the full block at that position.
  const BlockKey& key_of(int block);

  SequenceSpec spec;  // its prompt has moved to `tokens`
  std::vector<TokenId> tokens;
  int prompt_tokens = 0;

  int slot = Pick::kNone;  // has one while it runs
  std::vector<BlockTable> tables;
  SnapshotPlan snapshots;
  TokenPositions positions;
  int scheduled_tokens = 0;  // in the cache, or on their way there
  int completed_tokens = 0;
  int shared_tokens = 0;  // in blocks that others held already when it was admitted
  int scored_rows = 0;
  int pending_samples = 0;
  int steps_in_flight = 0;
  std::optional<int> first_cached_tokens;  // found by prefix when it was first admitted
  std::span<const uint32_t> mask;          // for the next token that is sampled
  bool mask_holds_for_good = false;
  bool awaits_image = false;  // before it may be admitted
  bool has_prefilled = false;
  bool is_removed = false;  // it holds its blocks only until its steps in flight are done

 private:
  std::vector<BlockKey> keys_;
};

}  // namespace plimsoll
