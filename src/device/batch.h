#pragma once

// What one forward pass works on, and what comes back. All of it is plain data.

#include <cstdint>
#include <vector>

#include "base/token.h"

namespace plimsoll {

inline constexpr int kBlockTokens = 16;
inline constexpr int kMaxTopLogprobs = 20;

// Rotary positions along time, height and width. All three are equal for text.
struct Position {
  int32_t axes[3];
};

// Consecutive rows of one sequence: a chunk of its prompt, or one decoded token.
struct Segment {
  int32_t first_row = 0;
  int32_t row_count = 0;
  int32_t cached_tokens = 0;  // tokens of the sequence before these rows
};

// Where each segment's tokens lie in one cache group. Token t of segment s is in page
// pages[offsets[s] + t / kBlockTokens - first_blocks[s]]. The last page holds its last row.
struct PageTable {
  std::vector<int32_t> pages;
  std::vector<int32_t> offsets{0};
  std::vector<int32_t> first_blocks;  // above 0 once a sliding window has left blocks behind
};

// What a sequence's history and its request do to one token's logit.
struct LogitEdit {
  static constexpr int32_t kUnseen = -1;

  TokenId token = 0;
  int32_t output_count = kUnseen;  // 0: in the prompt only
  float bias = 0;
};

// A row whose logits are wanted, to sample the next token or to score a known one.
struct Pick {
  static constexpr int32_t kNone = -1;

  uint64_t seed = 0;
  int32_t row = 0;
  int32_t position = 0;         // of the token picked; with the seed, it decides the noise
  TokenId known_token = kNone;  // score this token instead of sampling
  int32_t slot = kNone;         // where the device keeps the sampled token for the next step
  int32_t top_count = kNone;    // log-probabilities to list; kNone: not even the token's own
  float temperature = 0;        // 0: the largest logit wins, and the lowest id among equals
  int32_t top_k = 0;            // 0: off
  float top_p = 1;
  float min_p = 0;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  float repetition_penalty = 1;
  int32_t first_edit = 0;  // into Batch::edits; a token appears at most once for a pick
  int32_t edit_count = 0;
  // 1 when the token in `slot` is one more output token, which the edits do not count yet.
  int32_t slot_is_uncounted = 0;
  int32_t first_mask_word = kNone;  // into Batch::masks; kNone: any token may be sampled
};

struct TokenLogprob {
  TokenId token = 0;
  float logprob = 0;
};

// Log-probabilities are those of the model, before edits, masks and temperature.
struct PickResult {
  static constexpr TokenId kNotFinite = -1;

  TokenId token = 0;  // kNotFinite when the logits held a NaN or +inf, or no token was left
  float logprob = 0;
  int32_t rank = 0;                     // 1 + the number of larger logits
  TokenLogprob top[kMaxTopLogprobs]{};  // most likely first, the lowest id first among equals
};

// A row's token that the host does not know yet: the one last sampled into `slot`.
constexpr TokenId token_in_slot(int32_t slot) {
  return ~slot;
}

constexpr int mask_words(int vocabulary_size) {
  return (vocabulary_size + 31) / 32;
}

constexpr bool mask_allows(const uint32_t* mask, TokenId token) {
  return ((mask[token / 32] >> (token % 32)) & 1) != 0;
}

struct Batch {
  std::vector<TokenId> tokens;  // one a row; negative for token_in_slot()
  std::vector<Position> positions;
  std::vector<Segment> segments;       // in row order, covering every row
  std::vector<PageTable> page_tables;  // one a cache group
  std::vector<Pick> picks;             // in row order, at most one a row
  std::vector<LogitEdit> edits;
  // For each pick that has one, mask_words() words. Token t may be sampled if bit t % 32 of word
  // t / 32 is set.
  std::vector<uint32_t> masks;
};

// The most that any Batch of a stream holds.
struct BatchLimits {
  int rows = 0;
  int segments = 0;  // also the number of slots
  int pages = 0;     // in all page tables together
  int edits = 0;
  int mask_words = 0;
};

}  // namespace plimsoll
