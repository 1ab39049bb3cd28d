#include "engine/sequence.h"

#include <cstring>

#include "base/error.h"
#include "base/sha256.h"

namespace plimsoll {
namespace {

template <typename T>
void append_bytes(std::string& bytes, const T* values, size_t count) {
  bytes.append(reinterpret_cast<const char*>(values), count * sizeof(T));
}

}  // namespace

Sequence::Sequence(SequenceSpec sequence_spec)
    : spec(std::move(sequence_spec)),
      tokens(std::move(spec.prompt)),
      prompt_tokens(static_cast<int>(tokens.size())) {
  PLIMSOLL_CHECK(prompt_tokens > 0);
}

int Sequence::unscheduled_rows() const {
  if (is_removed) return 0;
  const bool is_last_sampled =
      spec.max_output_tokens > 0 && output_tokens() == spec.max_output_tokens;
  return length() - scheduled_tokens - (is_last_sampled ? 1 : 0);
}

// SHA-256, since clients choose the tokens: with a weaker hash one could read another's cache.
const BlockKey& Sequence::key_of(int block) {
  std::string bytes;
  for (auto next = static_cast<int>(keys_.size()); next <= block; ++next) {
    PLIMSOLL_CHECK((next + 1) * kBlockTokens <= std::ssize(tokens));
    const BlockKey parent = keys_.empty() ? BlockKey{} : keys_.back();
    bytes.clear();
    append_bytes(bytes, &parent, 1);
    append_bytes(bytes, &tokens[static_cast<size_t>(next) * kBlockTokens], kBlockTokens);
    for (const KeyExtra& extra : spec.key_extras) {
      if (extra.token / kBlockTokens != next) continue;
      const std::array<size_t, 2> place_and_size = {static_cast<size_t>(extra.token),
                                                    extra.bytes.size()};
      append_bytes(bytes, &place_and_size, 1);
      bytes += extra.bytes;
    }
    std::memcpy(keys_.emplace_back().data(), sha256(bytes).data(), sizeof(BlockKey));
  }
  return keys_[block];
}

}  // namespace plimsoll
