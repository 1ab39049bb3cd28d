#include "memory/ledger.h"

#include <gmock/gmock.h>

#include <thread>
#include <vector>

#include "support/error_message.h"

namespace plimsoll {
namespace {

TEST(Ledger, ChargesUpToTheLimitAndNoFurther) {
  const Ledger ledger("the pool", 100);
  const Claim claim = ledger.open_claim();
  Reservation weights = claim.reserve(Account::kWeights, 60);
  EXPECT_FALSE(claim.try_reserve(Account::kScratch, 41));
  EXPECT_TRUE(claim.try_reserve(Account::kScratch, 40));
  EXPECT_FALSE(weights.try_resize(101));
  EXPECT_EQ(ledger.report().account_bytes[static_cast<size_t>(Account::kWeights)], 60);
  EXPECT_THAT(error_message([&] { claim.reserve(Account::kKvCache, 41); }),
              testing::HasSubstr("'kv_cache' needs 41 B more of the pool, but only 40 B"));

  weights = claim.reserve(Account::kWeights, 10);
  EXPECT_EQ(ledger.report().charged_bytes, 10);
  EXPECT_EQ(ledger.report().highest_charged_bytes, 100);
}

TEST(Ledger, AFloorIsKeptForItsHolderUntilTheClaimEnds) {
  const Ledger ledger("the pool", 100);
  Claim rival = ledger.open_claim();
  Reservation survivor;
  {
    Claim tenant = ledger.open_claim();
    ASSERT_TRUE(tenant.try_set_floor(70));
    EXPECT_FALSE(rival.try_set_floor(31));
    EXPECT_FALSE(rival.try_reserve(Account::kRequests, 31));
    EXPECT_EQ(rival.ceiling_bytes(), 30);
    const Reservation rest = rival.reserve(Account::kRequests, 30);
    EXPECT_EQ(tenant.available_bytes(), 70);
    EXPECT_EQ(tenant.ceiling_bytes(), 100);
    EXPECT_TRUE(tenant.try_reserve(Account::kKvCache, 70));
    EXPECT_FALSE(tenant.try_reserve(Account::kKvCache, 71));
    survivor = tenant.reserve(Account::kKvCache, 5);
  }
  EXPECT_EQ(rival.available_bytes(), 95);
  survivor = {};
  EXPECT_EQ(ledger.report().promised_bytes, 0);
}

TEST(Ledger, ACapHoldsHoweverMuchIsFree) {
  Claim claim = Ledger("the pool", 100).open_claim();
  claim.set_cap(20);
  Reservation held = claim.reserve(Account::kRequests, 15);
  EXPECT_EQ(claim.available_bytes(), 5);
  EXPECT_EQ(claim.ceiling_bytes(), 20);
  EXPECT_FALSE(held.try_resize(21));
  claim.set_cap(5);
  EXPECT_TRUE(held.try_resize(10));
}

TEST(Ledger, AnOverdraftIsOwedOnlyAboveAFloor) {
  const Ledger ledger("the pool", 100);
  Claim tenant = ledger.open_claim();
  ASSERT_TRUE(tenant.try_set_floor(50));
  Reservation cache = tenant.reserve(Account::kKvCache, 80);
  Reservation measured = ledger.open_claim().reserve(Account::kContext, 0);
  measured.correct(30);
  EXPECT_EQ(tenant.available_bytes(), -10);
  EXPECT_FALSE(cache.try_resize(81));
  measured.correct(90);
  EXPECT_EQ(tenant.available_bytes(), -30);
  EXPECT_TRUE(cache.try_resize(40));
  EXPECT_EQ(tenant.available_bytes(), 10);
  EXPECT_TRUE(cache.try_resize(50));
  EXPECT_FALSE(cache.try_resize(51));
}

TEST(Ledger, ThreadsNeverPassTheLimitOrLoseAByte) {
  const Ledger ledger("the pool", 100);
  const Claim claim = ledger.open_claim();
  {
    std::vector<std::jthread> threads;
    for (int thread = 0; thread < 4; ++thread) {
      threads.emplace_back([&] {
        Reservation held = claim.reserve(Account::kRequests, 0);
        for (int turn = 0; turn < 100'000; ++turn) std::ignore = held.try_resize(turn % 90);
      });
    }
  }
  EXPECT_GE(ledger.report().highest_charged_bytes, 89);
  EXPECT_LE(ledger.report().highest_charged_bytes, 100);
  EXPECT_EQ(ledger.report().charged_bytes, 0);
  EXPECT_EQ(claim.available_bytes(), 100);
}

}  // namespace
}  // namespace plimsoll
