#include "device/cpu/exchange.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <climits>

#include "base/byte_size.h"

namespace plimsoll::cpu {
namespace {

constexpr int64_t kPageBytes = 4 * kKiB;
constexpr int64_t kPieceBytes = 256 * kKiB;
constexpr int64_t kPieceValues = kPieceBytes / sizeof(Bf16);
// A whole step fits, so a stage goes on to its next while the one after it is still busy.
constexpr uint32_t kPipePieces = 16;

// One process raises it. It may wrap around.
class alignas(64) Counter {
 public:
  uint32_t value() const { return count_; }

  void raise() {
    ++count_;
    if (sleepers_ > 0) ::syscall(SYS_futex, &count_, FUTEX_WAKE, INT_MAX);
  }

  void wait_for(uint32_t wanted) {
    constexpr std::chrono::microseconds kYieldTime{100};
    const auto start = std::chrono::steady_clock::now();
    for (uint32_t seen = count_; static_cast<int32_t>(seen - wanted) < 0; seen = count_) {
      if (std::chrono::steady_clock::now() - start < kYieldTime) {
        ::sched_yield();
        continue;
      }
      ++sleepers_;
      ::syscall(SYS_futex, &count_, FUTEX_WAIT, seen, nullptr);
      --sleepers_;
    }
  }

 private:
  std::atomic<uint32_t> count_;
  std::atomic<uint32_t> sleepers_;
};

}  // namespace

// What one rank writes, but for the count of what has been taken from its pipe.
struct Exchange::Board {
  Counter trades;
  Counter sent_pieces;
  Counter received_pieces;
  // Whoever begins a trade has seen every other rank begin the last, and so finish the one before.
  alignas(kPageBytes) std::byte traded[2][kPieceBytes];
  Bf16 pipe[kPipePieces][kPieceValues];
};

int64_t Exchange::shared_bytes(const Split& split) {
  return split.replica_ranks() * int64_t{sizeof(Board)};
}

int64_t Exchange::resident_bytes(const Split& split) {
  const int64_t traders = split.tensor_ranks > 1 ? split.tensor_ranks : 0;
  const int64_t pipes = std::min(split.stages - 1, 2);
  return traders * int64_t{sizeof(Board::traded)} + pipes * int64_t{sizeof(Board::pipe)} +
         (traders + pipes) * kPageBytes;
}

Exchange::Exchange(const Shard& shard, const std::string& address)
    : shard_(shard), pages_(address, shared_bytes(shard.split)) {}

Exchange::Board& Exchange::board(int rank) const {
  return reinterpret_cast<Board*>(pages_.data())[rank];
}

void Exchange::trade(std::span<const std::byte> piece) {
  Board& own = board(shard_.rank);
  std::ranges::copy(piece, own.traded[++trades_ % 2]);
  own.trades.raise();
  for (int other = 0; other < shard_.split.tensor_ranks; ++other) {
    board(shard_.rank - shard_.tensor_rank() + other).trades.wait_for(trades_);
  }
}

const std::byte* Exchange::traded_piece(int tensor_rank) const {
  return board(shard_.rank - shard_.tensor_rank() + tensor_rank).traded[trades_ % 2];
}

// In the order of the ranks, and rounded once.
void Exchange::run(const SumOp& op) {
  constexpr int64_t kRunValues = 1024;
  const int64_t total = int64_t{op.rows} * op.width;
  for (int64_t first = 0; first < total; first += kPieceValues) {
    const int64_t count = std::min(kPieceValues, total - first);
    trade(std::as_bytes(std::span(op.part + first, count)));
    for (int64_t start = 0; start < count; start += kRunValues) {
      const int64_t length = std::min(kRunValues, count - start);
      std::array<float, kRunValues> sums{};
      const auto add = [&](const Bf16* values) {
        for (int64_t at = 0; at < length; ++at) sums[at] += to_float(values[at]);
      };
      for (int rank = 0; rank < shard_.split.tensor_ranks; ++rank) {
        add(reinterpret_cast<const Bf16*>(traded_piece(rank)) + start);
      }
      Bf16* const output = (op.added_to != nullptr ? op.added_to : op.part) + first + start;
      if (op.added_to != nullptr) add(output);
      for (int64_t at = 0; at < length; ++at) output[at] = to_bf16(sums[at]);
    }
  }
}

void Exchange::run(const JoinColumnsOp& op) {
  constexpr int64_t kPieceFloats = kPieceBytes / sizeof(float);
  const int64_t width = op.part_width;
  const int64_t total = op.rows * width;
  for (int64_t first = 0; first < total; first += kPieceFloats) {
    const int64_t end = std::min(first + kPieceFloats, total);
    trade(std::as_bytes(std::span(op.part + first, end - first)));
    for (int64_t at = first; at < end;) {
      const int64_t length = std::min(end - at, width - at % width);
      for (int rank = 0; rank < op.part_count; ++rank) {
        std::copy_n(reinterpret_cast<const float*>(traded_piece(rank)) + (at - first), length,
                    op.whole + (at / width * op.part_count + rank) * width + at % width);
      }
      at += length;
    }
  }
}

void Exchange::run(const SendOp& op) {
  Board& own = board(shard_.rank);
  for (int64_t first = 0; first < op.count; first += kPieceValues) {
    const uint32_t piece = own.sent_pieces.value();
    own.received_pieces.wait_for(piece + 1 - kPipePieces);
    std::copy_n(op.values + first, std::min(kPieceValues, op.count - first),
                own.pipe[piece % kPipePieces]);
    own.sent_pieces.raise();
  }
}

void Exchange::run(const ReceiveOp& op) {
  Board& sender = board(shard_.rank - shard_.split.tensor_ranks);
  for (int64_t first = 0; first < op.count; first += kPieceValues) {
    const uint32_t piece = sender.received_pieces.value();
    sender.sent_pieces.wait_for(piece + 1);
    std::copy_n(sender.pipe[piece % kPipePieces], std::min(kPieceValues, op.count - first),
                op.values + first);
    sender.received_pieces.raise();
  }
}

}  // namespace plimsoll::cpu
