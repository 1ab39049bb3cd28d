#include "server/status/history.h"

#include <gmock/gmock.h>

namespace plimsoll::status {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

class StatusHistory : public ::testing::Test {
 protected:
  int64_t charged_bytes() const { return ledger.report().charged_bytes; }
  std::string text_after(int64_t milliseconds) const {
    return history.add_samples(R"({"a":1})", milliseconds).text;
  }

  Ledger ledger{"the host", 1 << 20};
  Claim claim = ledger.open_claim();
  History history{
      [this](int64_t bytes, std::string_view) { return claim.reserve(Account::kRequests, bytes); }};
};

TEST_F(StatusHistory, GivesWhatCameAfterATime) {
  history.record({10, 1, 2, 3, 4}, {{"host", {9, 8, 7}}});
  history.record({20, 5, 6, 7, 8}, {{"gpu0", {6, 5, 4}}});
  EXPECT_THAT(
      text_after(10),
      StartsWith(R"({"a":1,"samples":[{"milliseconds":20,"generated_tokens":5,)"
                 R"("pipeline_samples":6,"running":7,"waiting":8,"pools":{"gpu0":[6,5,4,0)"));
  EXPECT_THAT(text_after(9), HasSubstr(R"("host":[9,8,7,0)"));
  EXPECT_EQ(text_after(20), R"({"a":1,"samples":[]})");
}

TEST_F(StatusHistory, KeepsTheLatestInTheRoomThatItChargedAtFirst) {
  history.record({0}, {{"host", {1}}, {"rank0.host", {1}}});
  const int64_t first_bytes = charged_bytes();
  EXPECT_EQ(first_bytes, History::kSampleCount * (sizeof(Activity) + 2 * sizeof(PoolFigures)));
  for (int64_t time = 1; time < 1000; ++time) history.record({time}, {{"host", {1}}});
  EXPECT_EQ(charged_bytes(), first_bytes);
  EXPECT_THAT(text_after(-1), StartsWith(R"({"a":1,"samples":[{"milliseconds":700,)"));
  EXPECT_THAT(text_after(-1), Not(HasSubstr("rank0")));
}

TEST_F(StatusHistory, ChargesTheLongestReplyInFull) {
  PoolFigures figures;
  figures.fill(INT64_MIN);
  for (int64_t time = 0; time < History::kSampleCount; ++time) {
    history.record({time, INT64_MIN, INT64_MIN, INT64_MIN, INT64_MIN},
                   {{"rank255.gpu255", figures}});
  }
  const ChargedText reply = history.add_samples(R"({"a":1})", -1);
  EXPECT_GE(reply.charge.bytes(), reply.text.capacity());
}

TEST_F(StatusHistory, GoesOnWhileMemoryIsFull) {
  for (int64_t time = 0; time < 10; ++time) history.record({time}, {{"host", {1}}});
  Reservation all = claim.reserve(Account::kKvCache, claim.available_bytes());
  history.record({10}, {{"host", {1}}, {"late", {1}}});
  EXPECT_THAT(text_after(9), HasSubstr("host"));
  EXPECT_THAT(text_after(9), Not(HasSubstr("late")));
  EXPECT_THROW(text_after(-1), Error);
  all = {};
  history.record({11}, {{"host", {1}}, {"late", {1}}});
  EXPECT_THAT(text_after(10), HasSubstr("late"));
}

}  // namespace
}  // namespace plimsoll::status
