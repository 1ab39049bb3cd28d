#include <gmock/gmock.h>

#include <atomic>
#include <cmath>
#include <latch>

#include "base/arithmetic.h"
#include "base/bf16.h"
#include "base/byte_size.h"
#include "base/cgroup.h"
#include "base/files.h"
#include "base/json.h"
#include "base/log.h"
#include "base/progress_bar.h"
#include "base/thread_pool.h"
#include "support/error_message.h"
#include "support/temp_folder.h"

namespace plimsoll {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(Arithmetic, RoundsUp) {
  EXPECT_EQ(ceil_div(0, 4), 0);
  EXPECT_EQ(ceil_div(8, 4), 2);
  EXPECT_EQ(round_up(9, 4), 12);
  EXPECT_EQ(round_up(4 * kGiB + 1, 2), 4 * kGiB + 2);
}

TEST(Bf16, RoundsTiesToEvenAndKeepsNan) {
  const auto rounded = [](uint32_t bits) { return to_bf16(std::bit_cast<float>(bits)); };
  EXPECT_EQ(rounded(0x3f808000).bits, 0x3f80);
  EXPECT_EQ(rounded(0x3f808001).bits, 0x3f81);
  EXPECT_EQ(rounded(0xbf818000).bits, 0xbf82);
  EXPECT_EQ(to_float(rounded(0x7f7fffff)), INFINITY);
  EXPECT_TRUE(std::isnan(to_float(rounded(0x7f800001))));
  EXPECT_TRUE(std::isnan(to_float(rounded(0xffffffff))));
}

TEST(ByteSize, ParsesEverySpelling) {
  EXPECT_EQ(parse_byte_size("600MiB"), 600 * kMiB);
  EXPECT_EQ(parse_byte_size("7.5 GiB"), 7680 * kMiB);
  EXPECT_EQ(parse_byte_size("16gb"), 16'000'000'000);
  EXPECT_EQ(parse_byte_size("2G"), 2 * kGiB);
  EXPECT_EQ(parse_byte_size("16g"), 16 * kGiB);
  EXPECT_EQ(parse_byte_size(" 14.5\u00a0GiB\r\n"), 14848 * kMiB);
  EXPECT_EQ(parse_byte_size("15234567891"), 15'234'567'891);
  EXPECT_EQ(parse_byte_size("2_000_000"), 2'000'000);
  for (const char* text :
       {"", "GiB", "-1", "1e9", "nan", "inf", "4 XB", "1,5G", "1 5G", "50%", "9999999T"}) {
    EXPECT_THAT(error_message([&] { parse_byte_size(text); }), HasSubstr("is not a size")) << text;
  }
}

TEST(ByteSize, Formats) {
  EXPECT_EQ(format_byte_size(1023), "1023 B");
  EXPECT_EQ(format_byte_size(600 * kMiB), "600 MiB");
  EXPECT_EQ(format_byte_size(15'231'233'024), "14.19 GiB");
  EXPECT_EQ(format_byte_size(-1536), "-1.5 KiB");
}

TEST(Cgroup, ListsTheGroupAndItsAncestors) {
  const TempFolder root;
  const std::filesystem::path mount = root.path() / "sys/fs/cgroup";
  EXPECT_THAT(cgroup_folders("cpu", root.path()), ElementsAre());
  root.write("proc/self/cgroup", "0::/a/b:c\n");
  EXPECT_THAT(cgroup_folders("cpu", root.path()),
              ElementsAre(mount / "", mount / "a", mount / "a/b:c"));
  root.write("proc/self/cgroup", "3:cpuset:/x\n2:cpu,cpuacct:/y\n");
  EXPECT_THAT(cgroup_folders("cpu", root.path()),
              ElementsAre(mount / "cpu,cpuacct", mount / "cpu,cpuacct/y"));
}

TEST(Files, ReadsWholeFilesAndNamesFailures) {
  const TempFolder folder;
  const std::string bytes(40000, '\0');
  EXPECT_EQ(read_file(folder.write("zeros", bytes)), bytes);
  EXPECT_THAT(read_file("/proc/self/status"), HasSubstr("Pid:"));
  EXPECT_EQ(try_read_file(folder.path() / "absent"), std::nullopt);
  EXPECT_THAT(error_message([&] { read_file(folder.path() / "absent"); }),
              HasSubstr("absent: No such file"));
  EXPECT_THAT(error_message([&] { read_file(folder.path()); }), HasSubstr("Is a directory"));
}

TEST(Json, KeepsOrderAndBoundsDepthOutsideStrings) {
  const std::string text = R"({"b":"\")" + std::string(100, '[') + R"(","a":1})";
  EXPECT_EQ(dump_json(parse_json(text, "the body")), text);
  const auto nested = [](int depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_TRUE(parse_json(nested(kMaxJsonDepth), "the body").is_array());
  EXPECT_THAT(error_message([&] { parse_json(nested(kMaxJsonDepth + 1), "the body"); }),
              HasSubstr("the body nests more than"));
}

TEST(Json, ReadsEveryTypeAndTheLastOfARepeatedKey) {
  const std::string values = R"([null,true,-1,18446744073709551615,0.5,"x",{},[],[["k",1]]])";
  EXPECT_EQ(dump_json(parse_json(R"({"b":1,"a":)" + values + R"(,"b":{"c":2}})", "the body")),
            R"({"b":{"c":2},"a":)" + values + "}");
  for (const char* text : {"", "1 2", "[1e999]", "{\"a\":}"}) {
    EXPECT_THAT(error_message([&] { parse_json(text, "the body"); }), HasSubstr("not valid JSON"));
  }
}

TEST(Json, TakesAnObjectWithVeryManyKeys) {
  std::string text = "{";
  for (int key = 0; key < 200000; ++key) text += fmt::format("\"{:06}\":0,", key);
  text.back() = '}';
  EXPECT_EQ(parse_json(text, "the body").size(), 200000U);
}

TEST(Json, ReportsBadTextBriefly) {
  const std::string message =
      error_message([] { parse_json("\"" + std::string(100000, 'x'), "the body"); });
  EXPECT_THAT(message, HasSubstr("the body is not valid JSON: parse error at line 1"));
  EXPECT_LT(message.size(), 400U);
  EXPECT_EQ(dump_json(Json("a\xff")), "\"a\uFFFD\"");
}

TEST(Log, PrefixesErrors) {
  testing::internal::CaptureStderr();
  log_error("{} left", 3);
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "error: 3 left\n");
}

TEST(ProgressBar, DescribesProgress) {
  EXPECT_EQ(describe_progress(0, kGiB, 0), "0% of 1 GiB");
  EXPECT_EQ(describe_progress(kGiB, 4 * kGiB, 24 * kMiB), "25% of 4 GiB, 24 MiB/s, 2m 08s left");
  EXPECT_EQ(describe_progress(0, 4 * kGiB, kMiB), "0% of 4 GiB, 1 MiB/s, 1h 08m left");
  EXPECT_EQ(describe_progress(9, 0, 1), "100% of 0 B, 1 B/s, 0s left");
}

TEST(ThreadPool, BoundsItsQueueAndDrainsItAtTheEnd) {
  std::atomic<int> finished = 0;
  std::latch started(1);
  std::latch released(1);
  {
    ThreadPool pool(1, 2);
    ASSERT_TRUE(pool.try_submit([&] {
      started.count_down();
      released.wait();
    }));
    started.wait();
    EXPECT_TRUE(pool.try_submit([&] { ++finished; }));
    EXPECT_TRUE(pool.try_submit([&] { ++finished; }));
    EXPECT_FALSE(pool.try_submit([&] { ++finished; }));
    released.count_down();
  }
  EXPECT_EQ(finished, 2);
}

}  // namespace
}  // namespace plimsoll
