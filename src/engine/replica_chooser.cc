#include "engine/replica_chooser.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <tuple>

#include "device/sampling_math.h"

namespace plimsoll {
namespace {

constexpr int kRunTokens = 64;
constexpr size_t kPlaces = 1 << 15;  // two million tokens, about as many as a large cache has
// What stands in a request's way, in tokens of prefill.
constexpr int64_t kSequenceCost = 256;
constexpr int64_t kWakingCost = 8 * kSequenceCost;

// Of the first run of tokens, the first two, and so on.
std::vector<uint64_t> prefix_hashes(std::span<const TokenId> prompt, std::string_view salt,
                                    std::span<const PromptPiece> pieces) {
  std::vector<uint64_t> hashes;
  uint64_t hash = std::hash<std::string_view>()(salt);
  for (int token = 0; token < std::ssize(prompt); ++token) {
    for (; !pieces.empty() && pieces.front().first_token == token; pieces = pieces.subspan(1)) {
      uint64_t key = 0;
      std::memcpy(&key, pieces.front().image->key.data(), sizeof key);
      hash = mix_bits(hash ^ key);
    }
    hash = mix_bits(hash + prompt[token] + 1);
    if ((token + 1) % kRunTokens == 0) hashes.push_back(hash);
  }
  return hashes;
}

uint32_t mark_of(uint64_t hash) {
  return static_cast<uint32_t>(hash >> 32) | 1;
}

}  // namespace

int64_t ReplicaChooser::bytes_for(int replicas) {
  return replicas * int64_t{kPlaces * sizeof(uint32_t)};
}

ReplicaChooser::ReplicaChooser(int replicas, bool shares_prefixes)
    : replicas_(replicas, {std::vector<uint32_t>(shares_prefixes ? kPlaces : 0)}) {}

int ReplicaChooser::choose(std::span<const ReplicaLoad> loads, std::span<const TokenId> prompt,
                           std::string_view salt, std::span<const PromptPiece> pieces) {
  const bool shares_prefixes = !replicas_.front().marks.empty();
  const std::vector<uint64_t> hashes =
      shares_prefixes ? prefix_hashes(prompt, salt, pieces) : std::vector<uint64_t>();
  const std::lock_guard lock(mutex_);
  std::vector<std::tuple<bool, int64_t, int64_t>> costs;
  for (size_t index = 0; index < replicas_.size(); ++index) {
    Memory& memory = replicas_[index];
    const ReplicaLoad& load = loads[index];
    // One that has a request is waking, and will cache that.
    if (load.is_asleep && load.sequences == 0) std::ranges::fill(memory.marks, 0);
    // From the end, since a hash covers all before it, and an earlier mark may be overwritten.
    const auto seen = std::find_if(hashes.rbegin(), hashes.rend(), [&](uint64_t hash) {
      return memory.marks[hash % kPlaces] == mark_of(hash);
    });
    costs.emplace_back(!load.takes_requests,
                       load.sequences * kSequenceCost + (load.is_asleep ? kWakingCost : 0) -
                           (hashes.rend() - seen) * kRunTokens,
                       memory.last_turn);
  }
  const auto chosen = static_cast<int>(std::ranges::min_element(costs) - costs.begin());
  Memory& memory = replicas_[chosen];
  memory.last_turn = ++turns_;
  for (const uint64_t hash : hashes) memory.marks[hash % kPlaces] = mark_of(hash);
  return chosen;
}

void ReplicaChooser::forget_prefixes() {
  const std::lock_guard lock(mutex_);
  for (Memory& memory : replicas_) std::ranges::fill(memory.marks, 0);
}

}  // namespace plimsoll
