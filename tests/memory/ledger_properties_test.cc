#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <limits>
#include <optional>
#include <random>

#include "memory/ledger.h"

namespace plimsoll {
namespace {

constexpr int64_t kLimitBytes = 1000;
constexpr int kHolderCount = 4;

// Does random things to a ledger, and works out from what is held what its books must say.
class History {
 public:
  History(unsigned seed, bool has_overdrafts) : random_(seed), has_overdrafts_(has_overdrafts) {
    for (Holder& holder : holders_) holder.claim.emplace(ledger_.open_claim());
  }

  int refusal_count() const { return refusal_count_; }

  void take_a_step() {
    Holder& holder = holders_[below(kHolderCount)];
    const int64_t account = below(kAccountCount);
    const int64_t bytes = below(400);
    const int64_t choice = below(100);
    if (choice < 25 || (!holder.claim && choice < 90)) {
      holder.held[account].reset();
    } else if (!holder.claim) {
      holder.held = {};
      holder.cap_bytes = kNoCap;
      holder.claim.emplace(ledger_.open_claim());
    } else if (choice < 80) {
      resize(holder, account, below(200));
    } else if (choice < 90) {
      set_floor(holder, bytes);
    } else if (choice < 94) {
      holder.cap_bytes = below(2) == 0 ? kNoCap : bytes;
      holder.claim->set_cap(holder.cap_bytes);
    } else if (choice < 96) {
      holder.claim.reset();  // its reservations live on
      holder.floor_bytes = 0;
    } else if (has_overdrafts_ && holder.held[account]) {
      holder.held[account]->correct(bytes);
    }
    audit();
  }

  LedgerReport end() {
    for (Holder& holder : holders_) {
      holder.claim.reset();
      holder.held = {};
    }
    return ledger_.report();
  }

 private:
  static constexpr int64_t kNoCap = std::numeric_limits<int64_t>::max();

  struct Holder {
    std::optional<Claim> claim;
    std::array<std::optional<Reservation>, kAccountCount> held;
    int64_t floor_bytes = 0;
    int64_t cap_bytes = kNoCap;

    int64_t bytes_in(int64_t account) const { return held[account] ? held[account]->bytes() : 0; }
    int64_t used_bytes() const {
      int64_t bytes = 0;
      for (int account = 0; account < kAccountCount; ++account) bytes += bytes_in(account);
      return bytes;
    }
  };

  int64_t below(int64_t end) { return static_cast<int64_t>(random_() % end); }

  int64_t promised_bytes() const {
    int64_t bytes = 0;
    for (const Holder& holder : holders_)
      bytes += std::max(holder.floor_bytes, holder.used_bytes());
    return bytes;
  }

  // Whether the pool has room for a holder whose floor or use rises to `bytes`.
  bool has_room(const Holder& holder, int64_t bytes) const {
    const int64_t growth_bytes = bytes - std::max(holder.floor_bytes, holder.used_bytes());
    return growth_bytes <= 0 || promised_bytes() + growth_bytes <= kLimitBytes;
  }

  void resize(Holder& holder, int64_t account, int64_t bytes) {
    const int64_t growth_bytes = bytes - holder.bytes_in(account);
    const int64_t wanted_bytes = holder.used_bytes() + growth_bytes;
    const bool is_due =
        growth_bytes <= 0 || (wanted_bytes <= holder.cap_bytes && has_room(holder, wanted_bytes));
    if (growth_bytes > 0) {
      EXPECT_EQ(growth_bytes <= holder.claim->available_bytes(), is_due);
    }
    std::optional<Reservation>& held = holder.held[account];
    if (held) {
      EXPECT_EQ(held->try_resize(bytes), is_due);
    } else {
      held = holder.claim->try_reserve(static_cast<Account>(account), bytes);
      EXPECT_EQ(held.has_value(), is_due);
    }
    EXPECT_EQ(holder.bytes_in(account), is_due ? bytes : bytes - growth_bytes);
    refusal_count_ += is_due ? 0 : 1;
  }

  void set_floor(Holder& holder, int64_t bytes) {
    const bool is_due = has_room(holder, bytes);
    EXPECT_EQ(holder.claim->try_set_floor(bytes), is_due);
    if (is_due) holder.floor_bytes = bytes;
  }

  void audit() {
    std::array<int64_t, kAccountCount> account_bytes{};
    int64_t charged_bytes = 0;
    for (const Holder& holder : holders_) {
      for (int at = 0; at < kAccountCount; ++at) account_bytes[at] += holder.bytes_in(at);
      charged_bytes += holder.used_bytes();
    }
    highest_bytes_ = std::max(highest_bytes_, charged_bytes);
    const LedgerReport report = ledger_.report();
    EXPECT_EQ(report.account_bytes, account_bytes);
    EXPECT_EQ(report.charged_bytes, charged_bytes);
    EXPECT_EQ(report.highest_charged_bytes, highest_bytes_);
    EXPECT_EQ(report.promised_bytes, promised_bytes());
    EXPECT_TRUE(has_overdrafts_ || report.promised_bytes <= kLimitBytes);
  }

  std::mt19937 random_;
  bool has_overdrafts_;
  Ledger ledger_{"the pool", kLimitBytes};
  std::array<Holder, kHolderCount> holders_;
  int64_t highest_bytes_ = 0;
  int refusal_count_ = 0;
};

TEST(LedgerProperties, TheBooksBalanceThroughRandomHistories) {
  int refusal_count = 0;
  for (unsigned seed = 0; seed < 100 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    History history(seed, /*has_overdrafts=*/seed % 2 == 0);
    for (int step = 0; step < 400 && !HasFailure(); ++step) history.take_a_step();
    refusal_count += history.refusal_count();
    const LedgerReport report = history.end();
    EXPECT_EQ(report.charged_bytes, 0);
    EXPECT_EQ(report.promised_bytes, 0);
  }
  EXPECT_GT(refusal_count, 2000);
}

}  // namespace
}  // namespace plimsoll
