#include "engine/watchdog.h"

#include <gmock/gmock.h>

namespace plimsoll {
namespace {

using testing::HasSubstr;
using Work = Watchdog::Work;

// With no patience at all, it names whatever is being timed.
std::string timed_by(const Watchdog& watchdog) {
  return watchdog.problem(0, "GPU 0").value_or("nothing");
}

void prepare_for_a_turn(Watchdog& watchdog) {
  watchdog.begin(Work::kStep);
  watchdog.note_only_preparing();
  watchdog.end_turn();
}

TEST(Watchdog, TimesWorkUntilTheTurnEnds) {
  Watchdog watchdog;
  EXPECT_EQ(timed_by(watchdog), "nothing");
  watchdog.begin(Work::kStep);
  EXPECT_THAT(timed_by(watchdog), HasSubstr("a step on GPU 0 has been running"));
  EXPECT_EQ(watchdog.problem(3600, "GPU 0"), std::nullopt);
  watchdog.end_turn();
  EXPECT_EQ(timed_by(watchdog), "nothing");
}

TEST(Watchdog, TimesTurnsThatOnlyPrepareUntilOneDoesMore) {
  Watchdog watchdog;
  prepare_for_a_turn(watchdog);
  EXPECT_THAT(timed_by(watchdog), HasSubstr("no request has advanced"));
  watchdog.begin(Work::kStep);
  watchdog.end_turn();
  EXPECT_EQ(timed_by(watchdog), "nothing");
}

}  // namespace
}  // namespace plimsoll
