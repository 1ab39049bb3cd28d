#pragma once

// How one model is spread over several processes, each with a device of its own.

namespace plimsoll {

struct Split {
  int tensor_ranks = 1;  // that divide each layer of a stage
  int stages = 1;        // that divide the stack of layers
  int replicas = 1;
  bool spreads_experts = false;  // a stage's ranks hold whole experts, instead of a part of each

  bool operator==(const Split&) const = default;

  constexpr int replica_ranks() const { return tensor_ranks * stages; }
  constexpr int all_ranks() const { return replica_ranks() * replicas; }
};

// One rank's place in its replica. Ranks are counted stage by stage.
struct Shard {
  Split split;
  int rank = 0;

  constexpr int stage() const { return rank / split.tensor_ranks; }
  constexpr int tensor_rank() const { return rank % split.tensor_ranks; }
  constexpr bool is_first_stage() const { return stage() == 0; }
  constexpr bool is_last_stage() const { return stage() == split.stages - 1; }
};

}  // namespace plimsoll
