#include "server/status/holders.h"

#include <gtest/gtest.h>
#include <unistd.h>

namespace plimsoll::status {
namespace {

TEST(SharedGpus, AreThoseOfTheServerAndItsRanksWithoutThemselves) {
  const std::vector<GpuUsage> gpus = {{0, "A", "0000:1A:00.0", 100, 60, {{::getpid(), 40}}},
                                      {1, "B", "0000:1B:00.0", 100, 60, {{-3, 40}}},
                                      {2, "C", "0000:1C:00.0", 100, 60, {{-2, 40}}}};
  const std::vector<SharedDevice> devices = shared_gpus(gpus, "0000:1a:00.0", {-1, -2});
  ASSERT_EQ(devices.size(), 2);
  EXPECT_EQ(devices[0].name, "GPU 0 (A)");
  EXPECT_NE(devices[0].holders.at(0).command.find("status_test"), std::string::npos);
  EXPECT_EQ(devices[1].name, "GPU 2 (C)");
  EXPECT_TRUE(devices[1].holders.empty());
}

TEST(SharedGpus, NameTheLargestHoldersAndSumTheRest) {
  GpuUsage gpu{.bus_id = "id"};
  for (int bytes = 1; bytes <= 8; ++bytes) gpu.holders.push_back({-bytes, bytes});
  const SharedDevice device = shared_gpus({gpu}, "id", {}).at(0);
  EXPECT_EQ(device.holders.front().bytes, 8);
  EXPECT_EQ(device.holders.back().bytes, 4);
  EXPECT_EQ(device.smaller_count, 3);
  EXPECT_EQ(device.smaller_bytes, 1 + 2 + 3);
}

}  // namespace
}  // namespace plimsoll::status
