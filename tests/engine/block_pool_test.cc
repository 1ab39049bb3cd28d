#include "engine/block_pool.h"

#include <gtest/gtest.h>

namespace plimsoll {
namespace {

BlockKey key_of(BlockId block) {
  return {static_cast<uint64_t>(block), 7};
}

// Three slabs of four blocks, all live and findable.
BlockPool full_pool() {
  BlockPool pool(4, 3);
  for (int slab = 0; slab < 3; ++slab) pool.add_slab(slab);
  for (int count = 0; count < 12; ++count) {
    const BlockId block = pool.allocate();
    pool.publish(block, key_of(block));
  }
  return pool;
}

TEST(BlockPool, FillsTheFullestSlabFirst) {
  BlockPool pool(4, 3);
  for (int slab = 0; slab < 3; ++slab) pool.add_slab(slab);
  for (BlockId block = 0; block < 12; ++block) ASSERT_EQ(pool.allocate(), block);
  for (const BlockId block : {0, 1, 2, 5, 8, 9}) pool.release(block);
  for (const int slab : {1, 2, 2, 0, 0, 0}) EXPECT_EQ(pool.allocate() / 4, slab);
  EXPECT_EQ(pool.available_blocks(), 0);
}

TEST(BlockPool, EvictsTheBlockLongestUnused) {
  BlockPool pool = full_pool();
  for (const BlockId block : {5, 2, 9}) pool.release(block);
  pool.retain(5);
  pool.release(5);
  for (const BlockId block : {2, 9, 5}) {
    EXPECT_EQ(pool.find(key_of(block)), block);
    EXPECT_EQ(pool.allocate(), block);
    EXPECT_FALSE(pool.find(key_of(block)));
  }
}

TEST(BlockPool, TakesEmptyBlocksBeforeCachedOnesAndKeepsOneBlockAKey) {
  BlockPool pool(2, 1);
  pool.add_slab(0);
  const BlockId first = pool.allocate();
  const BlockId twin = pool.allocate();
  for (const BlockId block : {first, twin}) pool.publish(block, key_of(0));
  for (const BlockId block : {first, twin}) pool.release(block);
  EXPECT_EQ(pool.empty_blocks(), 1);
  EXPECT_EQ(pool.allocate(), twin);
  EXPECT_EQ(pool.find(key_of(0)), first);
}

TEST(BlockPool, ACachedBlockGivesItsKeyToALiveTwin) {
  BlockPool pool = full_pool();
  for (const BlockId block : {3, 7}) pool.release(block);
  ASSERT_EQ(pool.allocate(), 3);
  pool.publish(3, key_of(7));
  EXPECT_EQ(pool.find(key_of(7)), 3);
  EXPECT_EQ(pool.empty_blocks(), 1);
}

TEST(BlockPool, DropsTheIdleSlabThatCachesLeast) {
  BlockPool pool = full_pool();
  EXPECT_FALSE(pool.drop_idle_slab());
  EXPECT_FALSE(pool.unmapped_slab(0));
  for (BlockId block = 0; block < 11; ++block) pool.release(block);
  pool.release(pool.allocate());  // block 0 loses its key
  EXPECT_EQ(pool.drop_idle_slab(), 0);
  EXPECT_FALSE(pool.find(key_of(1)));
  EXPECT_EQ(pool.drop_idle_slab(), 1);
  EXPECT_FALSE(pool.drop_idle_slab());
  EXPECT_EQ(pool.available_blocks(), 3);
  EXPECT_EQ(pool.unmapped_slab(1), 1);
}

TEST(BlockPool, EvacuationCarriesKeysAndHolders) {
  BlockPool pool = full_pool();
  pool.retain(7);
  for (const BlockId block : {4, 5, 6, 9}) pool.release(block);
  const std::vector<BlockPool::Move> moves = pool.evacuate_one_slab();
  ASSERT_EQ(moves.size(), 1);
  EXPECT_EQ(moves[0].from, 7);
  EXPECT_EQ(moves[0].to, 9);
  EXPECT_EQ(pool.find(key_of(7)), 9);
  EXPECT_FALSE(pool.find(key_of(9)));
  EXPECT_EQ(pool.drop_idle_slab(), 1);
  pool.release(9);
  EXPECT_TRUE(pool.is_live(9));
  pool.release(9);
  EXPECT_EQ(pool.available_blocks(), 1);
}

}  // namespace
}  // namespace plimsoll
