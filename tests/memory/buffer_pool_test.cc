#include "memory/buffer_pool.h"

#include <gmock/gmock.h>

#include <cstring>

#include "memory/host_memory.h"

namespace plimsoll {
namespace {

using Clock = BufferPool::Clock;

class BufferPoolTest : public testing::Test {
 protected:
  Ledger ledger{"the pool", 12 * kMiB};
  Claim claim = ledger.open_claim();
  std::shared_ptr<BufferPool> pool =
      std::make_shared<BufferPool>(std::make_shared<HostMapper>(), claim, Account::kRequests);
};

TEST_F(BufferPoolTest, ReusesTheLowestGapAndRefusesAtTheLimit) {
  BufferPool::Buffer first = pool->try_take(3 * kMiB);
  const BufferPool::Buffer second = pool->try_take(7 * kMiB);
  const std::byte* const start = first.get();
  EXPECT_EQ(second.get(), start + 3 * kMiB);
  EXPECT_EQ(pool->try_take(3 * kMiB), nullptr);
  first.reset();
  EXPECT_EQ(pool->try_take(3 * kMiB).get(), start);
  EXPECT_EQ(pool->used_bytes(), 7 * kMiB);
}

TEST_F(BufferPoolTest, GivesUpIdlePagesForABufferThatFitsNoGap) {
  BufferPool::Buffer first = pool->try_take(6 * kMiB);
  const BufferPool::Buffer second = pool->try_take(2 * kMiB);
  std::memset(second.get(), 7, 2 * kMiB);
  first.reset();
  const BufferPool::Buffer third = pool->try_take(10 * kMiB);
  ASSERT_NE(third, nullptr);
  std::memset(third.get(), 1, 10 * kMiB);
  EXPECT_EQ(second.get()[2 * kMiB - 1], std::byte{7});
  EXPECT_EQ(claim.used_bytes(), 12 * kMiB);
}

TEST_F(BufferPoolTest, ReleasesOnlyPagesThatHaveLainIdle) {
  const BufferPool::Buffer held = pool->try_take(100);
  pool->try_take(9 * kMiB);
  const Clock::time_point between = Clock::now();
  pool->try_take(3 * kMiB);
  pool->release_idle_since(between);
  EXPECT_EQ(claim.used_bytes(), 4 * kMiB);
  pool->release_idle_since(Clock::now());
  EXPECT_EQ(claim.used_bytes(), 2 * kMiB);
}

TEST_F(BufferPoolTest, ABufferOutlivesItsPoolsOwner) {
  BufferPool::Buffer buffer = pool->try_take(kMiB);
  pool.reset();
  std::memset(buffer.get(), 1, kMiB);
  buffer.reset();
  EXPECT_EQ(claim.used_bytes(), 0);
}

}  // namespace
}  // namespace plimsoll
