#include "memory/host_memory.h"

#include <gmock/gmock.h>

#include <cstring>

#include "memory/arena.h"
#include "memory/region.h"
#include "support/error_message.h"
#include "support/temp_folder.h"

namespace plimsoll {
namespace {

class HostRegion : public testing::Test {
 protected:
  double growth_mib() const {
    return static_cast<double>(HostProbe().process_bytes() - bytes_at_start) / kMiB;
  }

  const Claim claim = Ledger("the host", 96 * kMiB).open_claim();
  HostMapper mapper;
  const int64_t bytes_at_start = HostProbe().process_bytes();
};

TEST_F(HostRegion, MoreThanIsFreeIsRefusedThoughTheLedgerAllowsIt) {
  const int64_t bytes = (HostProbe().free_bytes() / kGiB + 4) * kGiB;
  const Claim generous = Ledger("the host", bytes).open_claim();
  Region region(mapper, generous, Account::kKvCache, bytes);
  EXPECT_EQ(region.map(0, bytes), MapResult::kOutOfMemory);
  EXPECT_EQ(generous.used_bytes(), 0);
}

TEST_F(HostRegion, TheResidentSetFollowsTheLedger) {
#ifdef PLIMSOLL_SANITIZED
  GTEST_SKIP() << "a sanitizer's own memory would be measured";
#endif
  constexpr double kSlackMib = 4;
  {
    Region region(mapper, claim, Account::kKvCache, 4 * kGiB);
    EXPECT_NEAR(growth_mib(), 0, kSlackMib);
    for (const int64_t offset_bytes : {int64_t{0}, 3 * kGiB}) {
      ASSERT_EQ(region.map(offset_bytes, 32 * kMiB), MapResult::kMapped);
      std::memset(region.base() + offset_bytes, 1, 32 * kMiB);
    }
    EXPECT_NEAR(growth_mib(), 64, kSlackMib);
    EXPECT_EQ(region.map(kGiB, 34 * kMiB), MapResult::kOverLimit);
    region.unmap(0);
    EXPECT_EQ(claim.used_bytes(), 32 * kMiB);
    EXPECT_NEAR(growth_mib(), 32, kSlackMib);
    EXPECT_EQ(region.base()[3 * kGiB], std::byte{1});
  }
  EXPECT_EQ(claim.used_bytes(), 0);
  EXPECT_NEAR(growth_mib(), 0, kSlackMib);
}

TEST_F(HostRegion, GrowsInWholePagesAndFaultsAfterUnmapping) {
  Region region(mapper, claim, Account::kScratch, 16 * kMiB);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(region.base()) % kMappingBytes, 0);
  ASSERT_EQ(region.grow_to(1), MapResult::kMapped);
  ASSERT_EQ(region.grow_to(5 * kMiB), MapResult::kMapped);
  EXPECT_EQ(region.mapped_bytes(), 6 * kMiB);
  region.unmap_from(2 * kMiB);
  EXPECT_EQ(region.mapped_bytes(), 2 * kMiB);
  EXPECT_DEATH(region.base()[2 * kMiB] = std::byte{1}, "");
}

TEST(Arena, AlignsReusesAndRemembersItsHighestUse) {
  std::byte memory[1024];
  Arena arena(memory, sizeof(memory));
  EXPECT_EQ(arena.take(1), memory);
  {
    const Arena::Scope scope(arena);
    EXPECT_EQ(static_cast<void*>(arena.take<float>(65)), memory + 256);
  }
  EXPECT_EQ(arena.take(256), memory + 256);
  EXPECT_EQ(arena.highest_used_bytes(), 768);
  EXPECT_DEATH(arena.take(513), "capacity");
}

class FakeHost : public testing::Test {
 protected:
  FakeHost() { root.write("proc/meminfo", "MemFree: 1 kB\nMemAvailable:    1000 kB\n"); }

  const TempFolder root;
  const HostProbe probe{root.path()};
};

TEST_F(FakeHost, HoldersCountWhatTheyCannotDrop) {
  root.write("proc/4194305/status", "RssAnon:\t 300 kB\nRssFile:\t 900 kB\nRssShmem:\t 20 kB\n");
  root.write("proc/4194306/status", "Name:\tkthreadd\n");
  EXPECT_THAT(probe.other_holders(), testing::ElementsAre(testing::FieldsAre(4194305, 320 * kKiB)));
}

TEST_F(FakeHost, ReadsProc) {
  root.write("proc/self/status", "Name:\tVmRSS: 9\nVmHWM:\t  300 kB\nVmRSS:\t  200 kB\n");
  EXPECT_EQ(probe.process_bytes(), 200 * kKiB);
  EXPECT_EQ(probe.highest_process_bytes(), 300 * kKiB);
  EXPECT_EQ(probe.free_bytes(), 1000 * kKiB);
  std::filesystem::remove(root.path() / "proc/meminfo");
  EXPECT_THAT(error_message([&] { probe.free_bytes(); }), testing::HasSubstr("/proc"));
}

TEST_F(FakeHost, TheNearestVersion2LimitWinsAndCachedFilesAreFree) {
  root.write("proc/self/cgroup", "0::/pod/box\n");
  root.write("sys/fs/cgroup/pod/box/memory.max", "max\n");
  EXPECT_EQ(probe.free_bytes(), 1000 * kKiB);
  root.write("sys/fs/cgroup/pod/memory.max", "9000\n");
  root.write("sys/fs/cgroup/pod/memory.current", "5000\n");
  root.write("sys/fs/cgroup/pod/memory.stat", "anon 1\ninactive_file 300\nactive_file 20\n");
  EXPECT_EQ(probe.free_bytes(), 4320);
  root.write("sys/fs/cgroup/pod/box/memory.max", "100\n");
  root.write("sys/fs/cgroup/pod/box/memory.current", "150\n");
  EXPECT_EQ(probe.free_bytes(), 0);
}

TEST_F(FakeHost, ReadsVersion1AtTheRootOfAContainersMount) {
  root.write("proc/self/cgroup", "5:cpu,cpuacct:/docker/1\n4:memory:/docker/1\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  root.write("sys/fs/cgroup/memory/memory.usage_in_bytes", "5000\n");
  root.write("sys/fs/cgroup/memory/memory.stat", "inactive_file 7\ntotal_inactive_file 300\n");
  EXPECT_EQ(probe.free_bytes(), 1000 * kKiB);
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9000\n");
  EXPECT_EQ(probe.free_bytes(), 4300);
}

}  // namespace
}  // namespace plimsoll
