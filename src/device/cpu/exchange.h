#pragma once

#include <span>
#include <string>

#include "base/split.h"
#include "device/collectives.h"
#include "memory/shared_pages.h"

namespace plimsoll::cpu {

// The collectives, through shared memory and a piece at a time. A call waits for the others without
// a deadline: it is their leader who ends the ranks of a broken replica.
class Exchange {
 public:
  static int64_t shared_bytes(const Split& split);
  // Those of them that one rank touches.
  static int64_t resident_bytes(const Split& split);

  Exchange(const Shard& shard, const std::string& address);

  void run(const SumOp& op);
  void run(const JoinColumnsOp& op);
  void run(const SendOp& op);
  void run(const ReceiveOp& op);

 private:
  struct Board;

  Board& board(int rank) const;
  // Shows a piece to the stage's ranks, and waits for theirs. These last until the next call.
  void trade(std::span<const std::byte> piece);
  const std::byte* traded_piece(int tensor_rank) const;

  const Shard shard_;
  const SharedPages pages_;
  uint32_t trades_ = 0;
};

}  // namespace plimsoll::cpu
