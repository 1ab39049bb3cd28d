#include "engine/turn_order.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <random>

namespace plimsoll {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

// The first `awake` of them are awake and idle, the earliest least recently used.
TurnOrder order_of(const std::vector<int64_t>& needs, int64_t room_bytes, int awake) {
  TurnOrder order;
  for (const int64_t bytes : needs) order.add({bytes}, bytes);
  order.set_room({room_bytes});
  for (int model = 0; model < awake; ++model) {
    EXPECT_TRUE(order.ask(model));
    order.seat(model);
    order.report(model, false, needs[model], 0);
  }
  return order;
}

std::vector<int> yielders(const TurnOrder& order, int count) {
  std::vector<int> models;
  for (int model = 0; model < count; ++model) {
    if (order.must_yield(model)) models.push_back(model);
  }
  return models;
}

TEST(TurnOrder, TheLeastRecentlyUsedIdleModelYields) {
  TurnOrder order = order_of({10, 10, 10, 10}, 30, 3);
  order.report(0, true, 10, 0);
  order.report(0, false, 10, 0);
  order.report(1, true, 10, 0);
  EXPECT_FALSE(order.ask(3));
  EXPECT_THAT(yielders(order, 4), ElementsAre(2));
  order.leave(2);
  EXPECT_TRUE(order.ask(3));
}

TEST(TurnOrder, ASmallModelStaysIfALargeOneHasToGoAnyway) {
  TurnOrder order = order_of({2, 20, 20}, 25, 2);
  EXPECT_FALSE(order.ask(2));
  EXPECT_THAT(yielders(order, 3), ElementsAre(1));
}

TEST(TurnOrder, TheHostsRoomCountsToo) {
  TurnOrder order;
  for (int model = 0; model < 2; ++model) order.add({1, 10}, 1);
  order.set_room({100, 15});
  order.seat(0);
  EXPECT_FALSE(order.ask(1));
  EXPECT_TRUE(order.must_yield(0));
}

TEST(TurnOrder, NobodyOvertakesAndNobodyYieldsForOneWhoHasLeft) {
  TurnOrder order = order_of({10, 20, 1}, 25, 1);
  EXPECT_FALSE(order.ask(1));
  EXPECT_FALSE(order.ask(2));
  order.leave(1);
  EXPECT_THAT(yielders(order, 3), IsEmpty());
  EXPECT_TRUE(order.ask(2));
}

TEST(TurnOrder, ABusyModelGivesWhatAnotherLacksDownToItsShare) {
  TurnOrder order = order_of({10, 10}, 100, 2);
  order.report(0, true, 60, 0);
  EXPECT_EQ(order.headroom_bytes(0, 30), 30);

  order.report(0, true, 90, 8);
  order.report(1, true, 10, 8);
  EXPECT_EQ(order.headroom_bytes(0, 0), -8);
  EXPECT_EQ(order.headroom_bytes(1, 5), 5);
  order.report(0, true, 53, 8);
  order.report(1, true, 47, 8);
  EXPECT_EQ(order.headroom_bytes(0, 0), -3);
  order.report(0, true, 50, 8);
  order.report(1, true, 50, 8);
  EXPECT_FALSE(order.is_pressed(0) || order.is_pressed(1));
}

TEST(TurnOrder, RoomForAFloorComesBeforeAnyShare) {
  TurnOrder order = order_of({10, 30}, 100, 1);
  order.report(0, true, 100, 8);
  EXPECT_TRUE(order.ask(1));
  EXPECT_EQ(order.headroom_bytes(0, 0), -30);
}

// Every model always has more requests, and one that must yield takes a while over those it has.
TEST(TurnOrder, NoneStarvesAndThoseAwakeAlwaysFit) {
  constexpr int kModels = 5;
  constexpr int kLongestWork = 8;
  for (unsigned seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    std::vector<int64_t> needs(kModels);
    for (int64_t& bytes : needs) bytes = 1 + static_cast<int64_t>(random() % 100);
    TurnOrder order = order_of(needs, 100, 0);
    std::vector<int> work(kModels);  // 0 while asleep
    std::vector<int> waited(kModels);
    int64_t awake_bytes = 0;
    for (int tick = 0; tick < 500; ++tick) {
      for (int model = 0; model < kModels; ++model) {
        if (work[model] > 0) {
          order.report(model, random() % 8 != 0, needs[model], 0);
          if (!order.must_yield(model) || --work[model] > 0) continue;
          order.leave(model);
          awake_bytes -= needs[model];
        } else if (order.ask(model)) {
          order.seat(model);
          awake_bytes += needs[model];
          work[model] = 1 + static_cast<int>(random() % kLongestWork);
          waited[model] = 0;
        } else {
          ++waited[model];
        }
        ASSERT_LE(awake_bytes, 100) << seed;
        ASSERT_LE(waited[model], kModels * (kLongestWork + 2)) << seed;
      }
    }
  }
}

}  // namespace
}  // namespace plimsoll
