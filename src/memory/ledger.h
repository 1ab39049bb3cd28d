#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace plimsoll {

enum class Account {
  kWeights,
  kKvCache,
  kRecurrentState,  // of running sequences, and snapshots of it
  kEncodedImages,
  kScratch,
  kStaging,      // buffers on the way to a device
  kContext,      // the driver's own share of a GPU
  kKernels,      // kernel modules, graphs and library handles
  kCollectives,  // what joins a rank to the others: NCCL, or shared memory
  kProgram,      // code, stacks and the C heap
  kTokenizer,
  kGrammars,  // the vocabulary's index, compiled grammars, matchers and masks
  kImages,    // pixels on their way to the vision tower, and the files of images that have ids
  kRequests,  // connections, bodies, their parsed forms, and replies
};
inline constexpr int kAccountCount = static_cast<int>(Account::kRequests) + 1;

// "weights", "kv_cache": the names that GET /memory and `plimsoll plan` show.
std::string_view account_name(Account account);

struct LedgerReport {
  std::string pool_name;
  int64_t limit_bytes = 0;
  int64_t charged_bytes = 0;
  int64_t promised_bytes = 0;  // what is charged, plus the unused parts of floors
  int64_t highest_charged_bytes = 0;
  std::array<int64_t, kAccountCount> account_bytes{};
};

struct LedgerBooks;
struct ClaimBooks;

// Bytes charged to an account, until this is destroyed. It may outlive its Claim and Ledger.
class Reservation {
 public:
  Reservation() = default;
  Reservation(Reservation&& other) noexcept;
  Reservation& operator=(Reservation&& other) noexcept;
  ~Reservation();

  int64_t bytes() const { return bytes_; }

  // Shrinking always succeeds.
  [[nodiscard]] bool try_resize(int64_t bytes);
  // Records a measured fact, so it cannot be refused; it may leave the pool overdrawn.
  void correct(int64_t bytes);

 private:
  friend class Claim;
  Reservation(std::shared_ptr<ClaimBooks> claim, Account account);

  std::shared_ptr<ClaimBooks> claim_;
  Account account_{};
  int64_t bytes_ = 0;
};

// One holder's standing in a pool. Up to its floor, no reservation is refused, whatever the other
// holders do. Beyond it, holders compete for what is left.
class Claim {
 public:
  Claim(Claim&&) noexcept = default;
  Claim& operator=(Claim&&) = delete;
  ~Claim();

  // Nothing when the pool lacks the room. Reserving 0 bytes always succeeds.
  [[nodiscard]] std::optional<Reservation> try_reserve(Account account, int64_t bytes) const;
  // The same, but throws kDoesNotFit with the figures. For start-up, where a refusal ends the work.
  Reservation reserve(Account account, int64_t bytes) const;

  [[nodiscard]] bool try_set_floor(int64_t floor_bytes);
  // The holder gets no more than this, however much is free.
  void set_cap(int64_t cap_bytes);
  int64_t floor_bytes() const;
  int64_t used_bytes() const;
  // What a reservation could get now. Negative while the pool is overdrawn.
  int64_t available_bytes() const;
  // What this holder could have in all, if the others kept only their floors.
  int64_t ceiling_bytes() const;

 private:
  friend class Ledger;
  explicit Claim(std::shared_ptr<ClaimBooks> books) : books_(std::move(books)) {}

  std::shared_ptr<ClaimBooks> books_;
};

// The books of one pool of memory: the host, or one GPU. Bytes are charged before they are taken.
// Any thread may use a Ledger and its Claims.
class Ledger {
 public:
  Ledger(std::string pool_name, int64_t limit_bytes);

  // A holder with a floor of 0.
  Claim open_claim() const;
  LedgerReport report() const;

 private:
  std::shared_ptr<LedgerBooks> books_;
};

}  // namespace plimsoll
