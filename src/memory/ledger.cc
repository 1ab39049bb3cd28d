#include "memory/ledger.h"

#include <algorithm>
#include <limits>
#include <mutex>
#include <utility>

#include "base/byte_size.h"
#include "base/error.h"

namespace plimsoll {

struct LedgerBooks {
  std::mutex mutex;
  LedgerReport totals;
  int64_t floors_bytes = 0;
};

struct ClaimBooks {
  std::shared_ptr<LedgerBooks> ledger;
  int64_t floor_bytes = 0;
  int64_t used_bytes = 0;
  int64_t cap_bytes = std::numeric_limits<int64_t>::max();

  int64_t promised_bytes() const { return std::max(floor_bytes, used_bytes); }

  // With the ledger's mutex held.
  bool change(int64_t new_floor_bytes, int64_t new_used_bytes, bool may_refuse) {
    LedgerReport& totals = ledger->totals;
    const int64_t growth_bytes = std::max(new_floor_bytes, new_used_bytes) - promised_bytes();
    if (may_refuse && growth_bytes > 0 &&
        growth_bytes > totals.limit_bytes - totals.promised_bytes) {
      return false;
    }
    totals.promised_bytes += growth_bytes;
    totals.charged_bytes += new_used_bytes - used_bytes;
    totals.highest_charged_bytes = std::max(totals.highest_charged_bytes, totals.charged_bytes);
    ledger->floors_bytes += new_floor_bytes - floor_bytes;
    floor_bytes = new_floor_bytes;
    used_bytes = new_used_bytes;
    return true;
  }

  bool charge(Account account, int64_t bytes, bool may_refuse) {
    const std::lock_guard lock(ledger->mutex);
    if (may_refuse && bytes > 0 && bytes > cap_bytes - used_bytes) return false;
    if (!change(floor_bytes, used_bytes + bytes, may_refuse)) return false;
    ledger->totals.account_bytes[static_cast<size_t>(account)] += bytes;
    return true;
  }
};

std::string_view account_name(Account account) {
  constexpr std::array<std::string_view, kAccountCount> kNames = {
      "weights",   "kv_cache", "recurrent_state", "encoded_images", "scratch",
      "staging",   "context",  "kernels",         "collectives",    "program",
      "tokenizer", "grammars", "images",          "requests"};
  return kNames[static_cast<size_t>(account)];
}

Reservation::Reservation(std::shared_ptr<ClaimBooks> claim, Account account)
    : claim_(std::move(claim)), account_(account) {}

Reservation::Reservation(Reservation&& other) noexcept
    : claim_(std::move(other.claim_)),
      account_(other.account_),
      bytes_(std::exchange(other.bytes_, 0)) {}

Reservation& Reservation::operator=(Reservation&& other) noexcept {
  if (this != &other) {
    correct(0);
    claim_ = std::move(other.claim_);
    account_ = other.account_;
    bytes_ = std::exchange(other.bytes_, 0);
  }
  return *this;
}

Reservation::~Reservation() {
  correct(0);
}

bool Reservation::try_resize(int64_t bytes) {
  PLIMSOLL_CHECK(bytes >= 0);
  if (bytes == bytes_) return true;
  if (!claim_ || !claim_->charge(account_, bytes - bytes_, true)) return false;
  bytes_ = bytes;
  return true;
}

void Reservation::correct(int64_t bytes) {
  if (bytes == bytes_) return;
  PLIMSOLL_CHECK(claim_ && bytes >= 0);
  claim_->charge(account_, bytes - bytes_, false);
  bytes_ = bytes;
}

Claim::~Claim() {
  if (books_) PLIMSOLL_CHECK(try_set_floor(0));
}

std::optional<Reservation> Claim::try_reserve(Account account, int64_t bytes) const {
  Reservation reservation(books_, account);
  if (!reservation.try_resize(bytes)) return std::nullopt;
  return reservation;
}

Reservation Claim::reserve(Account account, int64_t bytes) const {
  std::optional<Reservation> reservation = try_reserve(account, bytes);
  if (!reservation) {
    const LedgerReport& totals = books_->ledger->totals;
    fail(ErrorKind::kDoesNotFit,
         "the account '{}' needs {} more of {}, but only {} of its limit of {} is left\n"
         "  raise the limit, or lower --max-model-len",
         account_name(account), format_byte_size(bytes), totals.pool_name,
         format_byte_size(std::max<int64_t>(available_bytes(), 0)),
         format_byte_size(totals.limit_bytes));
  }
  return std::move(*reservation);
}

bool Claim::try_set_floor(int64_t floor_bytes) {
  const std::lock_guard lock(books_->ledger->mutex);
  return books_->change(floor_bytes, books_->used_bytes, true);
}

void Claim::set_cap(int64_t cap_bytes) {
  const std::lock_guard lock(books_->ledger->mutex);
  books_->cap_bytes = cap_bytes;
}

int64_t Claim::floor_bytes() const {
  const std::lock_guard lock(books_->ledger->mutex);
  return books_->floor_bytes;
}

int64_t Claim::used_bytes() const {
  const std::lock_guard lock(books_->ledger->mutex);
  return books_->used_bytes;
}

int64_t Claim::available_bytes() const {
  const std::lock_guard lock(books_->ledger->mutex);
  const LedgerReport& totals = books_->ledger->totals;
  const int64_t unpromised_bytes = totals.limit_bytes - totals.promised_bytes;
  const int64_t below_floor_bytes = books_->floor_bytes - books_->used_bytes;
  // An overdraft is repaid only out of what stands above a floor.
  const int64_t bytes = below_floor_bytes >= 0
                            ? below_floor_bytes + std::max<int64_t>(unpromised_bytes, 0)
                            : std::max(unpromised_bytes, below_floor_bytes);
  return std::min(bytes, books_->cap_bytes - books_->used_bytes);
}

int64_t Claim::ceiling_bytes() const {
  const std::lock_guard lock(books_->ledger->mutex);
  const LedgerBooks& ledger = *books_->ledger;
  const int64_t contested_bytes =
      std::max<int64_t>(ledger.totals.limit_bytes - ledger.floors_bytes, 0);
  return std::min(books_->floor_bytes + contested_bytes, books_->cap_bytes);
}

Ledger::Ledger(std::string pool_name, int64_t limit_bytes)
    : books_(std::make_shared<LedgerBooks>()) {
  books_->totals.pool_name = std::move(pool_name);
  books_->totals.limit_bytes = limit_bytes;
}

Claim Ledger::open_claim() const {
  auto claim = std::make_shared<ClaimBooks>();
  claim->ledger = books_;
  return Claim(std::move(claim));
}

LedgerReport Ledger::report() const {
  const std::lock_guard lock(books_->mutex);
  return books_->totals;
}

}  // namespace plimsoll
