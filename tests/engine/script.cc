#include "engine/script.h"

#include <limits>

#include "device/sampling_math.h"

namespace plimsoll::simulation {

TokenId sample_token(uint64_t prefix_hash, uint64_t seed, int position) {
  return static_cast<TokenId>(mix_bits(prefix_hash ^ mix_bits(seed + position)) % kVocabularySize);
}

const uint8_t* ScriptImage::pixels() const {
  const uintptr_t address = ((uintptr_t{content} * 256 + piece_count) * 256 + piece_tokens) << 16;
  return reinterpret_cast<const uint8_t*>(address);
}

std::string ScriptImage::key() const {
  return {static_cast<char>(content), static_cast<char>(piece_count),
          static_cast<char>(piece_tokens)};
}

void Script::run_alone() {
  tokens = prompt;
  prefix_hashes.clear();
  uint64_t hash = 1;
  for (int position = 0; position < std::ssize(prompt) + max_output_tokens; ++position) {
    if (position == std::ssize(tokens)) {
      tokens.push_back(sample_token(hash, sampling.seed, position));
    }
    for (const KeyExtra& extra : key_extras) {
      if (extra.token == position) hash = mix_bits(hash ^ std::hash<std::string>()(extra.bytes));
    }
    for (const ScriptImage& image : images) {
      if (image.first_token == position)
        hash = mix_bits(hash + std::hash<std::string>()(image.key()));
    }
    hash = mix_bits(hash + kGoldenGamma * (tokens[position] + 1));
    prefix_hashes.push_back(hash);
  }
}

SequenceSpec Script::spec() const {
  SequenceSpec spec{.id = id,
                    .prompt = prompt,
                    .max_output_tokens = max_output_tokens,
                    .min_output_tokens = min_output_tokens,
                    .may_stop_early = stop_after_tokens > 0 || id % 2 == 0,
                    .sampling = sampling,
                    .edits = LogitEdits(sampling, prompt, biases, barred),
                    .prompt_top_count = scores_prompt ? std::optional(0) : std::nullopt,
                    .key_extras = key_extras,
                    .leader = leader,
                    .is_masked = changing_masks.has_value(),
                    .opening_tokens = opening_tokens};
  for (const ScriptImage& image : images) {
    const auto made = std::make_shared<PromptImage>();
    made->layout = {.piece = {image.piece_tokens, 1},
                    .piece_count = image.piece_count,
                    .piece_tokens = image.piece_tokens};
    std::ranges::copy(image.key(), made->key.begin());
    spec.key_extras.push_back({image.first_token, image.key()});
    for (int piece = 0; piece < image.piece_count; ++piece) {
      spec.pieces.push_back({made, piece, image.first_token + piece * image.piece_tokens});
    }
  }
  return spec;
}

Mask Script::mask_at(int position) const {
  const int last = static_cast<int>(prompt.size()) + *changing_masks;
  const uint64_t hash = prefix_hashes.at(std::min(position, last) - 1);
  return {static_cast<uint32_t>(id), static_cast<uint32_t>(hash)};
}

bool Script::mask_holds_for_good_at(int position) const {
  return position - std::ssize(prompt) >= *changing_masks;
}

bool Script::counts_outputs() const {
  return sampling.repetition_penalty != 1 || sampling.frequency_penalty != 0;
}

EditTable Script::edits_at(int position) const {
  const auto prompt_tokens = static_cast<int>(prompt.size());
  EditTable table{};
  if (sampling.repetition_penalty != 1) {
    for (const TokenId token : prompt) table[token].output_count = 0;
  }
  for (int earlier = prompt_tokens; counts_outputs() && earlier < position; ++earlier) {
    int32_t& count = table[tokens[earlier]].output_count;
    count = std::max(count, 0) + 1;
  }
  for (const auto& [token, bias] : biases) table[token].bias += bias;
  if (position - prompt_tokens < min_output_tokens) {
    for (const TokenId token : barred) table[token].bias = -std::numeric_limits<float>::infinity();
  }
  return table;
}

}  // namespace plimsoll::simulation
