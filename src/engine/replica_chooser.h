#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "engine/prompt_image.h"

namespace plimsoll {

struct ReplicaLoad {
  int sequences = 0;  // waiting and running
  bool is_asleep = false;
  bool takes_requests = true;
};

// Sends a request where it costs least: for the sequences ahead of it, and for the part of its
// prompt that the replica has not seen. What a replica has cached is only guessed, from what it was
// sent, so that no request waits for a step thread. Any thread may call it.
class ReplicaChooser {
 public:
  static int64_t bytes_for(int replicas);

  ReplicaChooser(int replicas, bool shares_prefixes);

  int choose(std::span<const ReplicaLoad> loads, std::span<const TokenId> prompt,
             std::string_view salt, std::span<const PromptPiece> pieces = {});
  void forget_prefixes();

 private:
  struct Memory {
    std::vector<uint32_t> marks;  // of prefixes, each in the place that its hash gives it
    int64_t last_turn = 0;
  };

  std::mutex mutex_;
  std::vector<Memory> replicas_;
  int64_t turns_ = 0;
};

}  // namespace plimsoll
