#include <gmock/gmock.h>

#include <atomic>
#include <cstdlib>
#include <ctime>
#include <latch>
#include <optional>
#include <thread>

#include "device/cpu/cpu_device.h"
#include "device/cpu/thread_team.h"
#include "support/error_message.h"

namespace plimsoll {
namespace {

using testing::HasSubstr;

class CpuChoiceTest : public testing::Test {
 protected:
  static constexpr const char* kVariable = "PLIMSOLL_CPU_KERNELS";

  void SetUp() override {
    if (const char* const value = std::getenv(kVariable)) saved_ = value;
    ::unsetenv(kVariable);
  }
  void TearDown() override {
    saved_ ? ::setenv(kVariable, saved_->c_str(), 1) : ::unsetenv(kVariable);
  }

  static std::string name(const CpuOptions& options) {
    return make_cpu_sizing(options)->traits().name;
  }

 private:
  std::optional<std::string> saved_;
};

TEST_F(CpuChoiceTest, TakesTheBestKernelsAndRefusesThoseThatCannotRun) {
  CpuKernels best = CpuKernels::kPortable;
  for (const CpuKernels kernels : {CpuKernels::kAvx2, CpuKernels::kAvx2Vnni, CpuKernels::kAvx512,
                                   CpuKernels::kAvx512Vnni, CpuKernels::kAvx512Bf16}) {
    if (cpu_supports(kernels)) {
      best = kernels;
    } else {
      EXPECT_THAT(error_message([&] { name({.kernels = kernels}); }), HasSubstr("cannot run"));
    }
  }
  EXPECT_EQ(name({.thread_count = 2}),
            fmt::format("the CPU (2 threads, {})", cpu_kernels_name(best)));
}

TEST_F(CpuChoiceTest, TheEnvironmentNamesTheDefault) {
  ::setenv(kVariable, "portable", 1);
  EXPECT_EQ(name({}), "the CPU (1 thread, portable)");
  ::setenv(kVariable, "mmx", 1);
  EXPECT_THAT(error_message([] { name({}); }), AllOf(HasSubstr("\"mmx\""), HasSubstr("portable")));
  EXPECT_EQ(name({.kernels = CpuKernels::kPortable}), "the CPU (1 thread, portable)");
}

TEST(CpuSizingTest, RefusesWhatItHasNoKernelFor) {
  const std::unique_ptr<Sizing> sizing = make_cpu_sizing({});
  const auto refusal = [&](const auto& op) {
    return error_message([&] { sizing->workspace_bytes(op); });
  };
  EXPECT_THAT(refusal(AttentionOp{.shape = {4, 2, 72}}), HasSubstr("head size of 72"));
  EXPECT_THAT(refusal(AttentionOp{.shape = {7, 2, 64}}), HasSubstr("7 attention heads"));
  EXPECT_THAT(refusal(AttentionOp{.shape = {4, 2, 64}, .rotary = {nullptr, 33}}),
              HasSubstr("33 pairs"));
  EXPECT_THAT(refusal(LinearOp{.weight = {nullptr, 7, 8}, .epilogue = Epilogue::kSwiGlu}),
              HasSubstr("even number"));
  EXPECT_THAT(refusal(LinearOp{.weight = {nullptr, 8, 8, WeightFormat::kPlainBf16}}),
              HasSubstr("packed"));
  EXPECT_THAT(error_message([&] { sizing->matrix_bytes({nullptr, 0, 8}); }), HasSubstr("0 x 8"));
  EXPECT_THAT(error_message([] { open_cpu_device({.thread_count = 0}); }), HasSubstr("0 threads"));
}

TEST(ThreadTeamTest, RunsEachTaskOnceForCallersThatShareIt) {
  constexpr int kMembers = 6;
  cpu::ThreadTeam team(kMembers);
  const auto run_jobs = [&] {
    for (int job = 0; job < 3000; ++job) {
      std::vector<int> runs(job % 23);
      std::atomic<bool> is_busy[kMembers]{};
      team.run(static_cast<int>(runs.size()), [&](int task, int member) {
        EXPECT_FALSE(is_busy[member].exchange(true));
        ++runs[task];
        is_busy[member] = false;
      });
      ASSERT_EQ(runs, std::vector<int>(runs.size(), 1));
    }
  };
  const std::jthread other(run_jobs);
  run_jobs();
}

TEST(ThreadTeamTest, SleepsWhenIdleAndWakesEveryMember) {
  constexpr int kMembers = 4;
  cpu::ThreadTeam team(kMembers);
  for (int round = 0; round < 2; ++round) {
    std::latch everyone(kMembers);
    team.run(kMembers, [&](int /*task*/, int /*member*/) { everyone.arrive_and_wait(); });
    const std::clock_t before = std::clock();
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 40);
  }
}

}  // namespace
}  // namespace plimsoll
