#pragma once

// What a simulated sequence must see and yield, worked out as if it ran alone.

#include <array>
#include <stdexcept>
#include <vector>

#include "base/error.h"
#include "engine/sequence.h"

namespace plimsoll::simulation {

template <typename... Args>
[[noreturn]] void violate(fmt::format_string<Args...> format, Args&&... args) {
  throw std::logic_error(fmt::format(format, std::forward<Args>(args)...));
}

inline constexpr int kVocabularySize = 24;

// By token. One that has no edit is unseen and has no bias.
using EditTable = std::array<LogitEdit, kVocabularySize>;

using Mask = std::array<uint32_t, 2>;

// The simulated model: a function of everything before the token, and of the noise.
TokenId sample_token(uint64_t prefix_hash, uint64_t seed, int position);

struct ScriptImage {
  int first_token = 0;
  uint8_t content = 0;
  int piece_count = 1;
  int piece_tokens = 1;

  int end_token() const { return first_token + piece_count * piece_tokens; }
  // Never read. A token is one pixel, so its address says which token of which image it is.
  const uint8_t* pixels() const;
  std::string key() const;
};

struct Script {
  // Fills `tokens` and `prefix_hashes` from the rest.
  void run_alone();
  SequenceSpec spec() const;
  EditTable edits_at(int position) const;
  bool counts_outputs() const;
  // It depends on every earlier token, as a grammar's does, until it holds for good.
  Mask mask_at(int position) const;
  bool mask_holds_for_good_at(int position) const;

  SequenceId id = 0;
  std::optional<SequenceId> leader;
  std::vector<TokenId> prompt;
  std::vector<KeyExtra> key_extras;
  std::vector<ScriptImage> images;
  int opening_tokens = 0;
  Pick sampling;
  std::vector<std::pair<TokenId, float>> biases;
  std::vector<TokenId> barred;
  int min_output_tokens = 0;
  int max_output_tokens = 0;
  int stop_after_tokens = 0;  // where the reader finds a stop string, unknown to the scheduler
  bool scores_prompt = false;
  std::optional<int> changing_masks;  // set if it is masked: so many come before the last

  std::vector<TokenId> tokens;          // the prompt and the longest reply
  std::vector<uint64_t> prefix_hashes;  // up to and including each token
};

}  // namespace plimsoll::simulation
