#pragma once

#include "device/cpu/coded_kernel_set.h"
#include "device/cpu/kernel_set.h"
#include "device/cpu/thread_team.h"

namespace plimsoll::cpu {

// What every operation runs on.
struct Processor {
  const KernelSet& kernels;
  const CodedKernelSet& coded_kernels;
  ThreadTeam& team;

  // Calls work(row) for every row, in tasks that are worth handing to another thread.
  template <typename Work>
  void for_each_row(int rows, const Work& work) const {
    constexpr int kMostTaskRows = 16;
    const int task_rows = std::clamp(rows / (2 * team.size()), 1, kMostTaskRows);
    team.run(ceil_div(rows, task_rows), [&](int task, int /*member*/) {
      const int end = std::min((task + 1) * task_rows, rows);
      for (int row = task * task_rows; row < end; ++row) work(row);
    });
  }
};

}  // namespace plimsoll::cpu
