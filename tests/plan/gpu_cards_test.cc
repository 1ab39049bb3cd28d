#include <gmock/gmock.h>

#include "device/gpu.h"
#include "support/error_message.h"

namespace plimsoll {
namespace {

TEST(GpuCards, AreFoundByTheNamesThatPeopleAndDriversUse) {
  const std::pair<const char*, const char*> cases[] = {
      {"h100", "H100 80GB"},
      {"NVIDIA H100 80GB HBM3", "H100 80GB"},
      {"NVIDIA A100-SXM4-40GB", "A100 40GB"},
      {"A100", "A100 80GB"},
      {"RTX 4060", "RTX 4060 8GB"},
      {"NVIDIA GeForce RTX 5060 Ti", "RTX 5060 Ti 16GB"},
      {"rtx4090", "RTX 4090 24GB"}};
  for (const auto& [typed, name] : cases) EXPECT_EQ(known_gpu_card(typed).name, name);
}

TEST(GpuCards, ASimilarNameIsNotTakenForAnotherCard) {
  for (const char* const typed : {"RTX 5060", "RTX 4090 Laptop GPU", "A100 20GB", ""}) {
    EXPECT_THAT(error_message([&] { known_gpu_card(typed); }), testing::HasSubstr("is not a card"));
  }
}

}  // namespace
}  // namespace plimsoll
