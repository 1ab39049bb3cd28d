#include "device/cpu/linear.h"

#include <bit>

#include "base/error.h"

namespace plimsoll::cpu {
namespace {

// Each round has a task for every thread. Later ones let the others make up for a slow one.
constexpr int kMostRounds = 6;
// Smaller tasks lose more by starting on weights that nobody has fetched than they gain in balance.
constexpr int64_t kLeastTaskProducts = 128 * kKiB;

int64_t operands_bytes(const LinearOp& op, const KernelSet& kernels) {
  return row_operands_bytes(op.weight, kernels) * op.rows;
}

int64_t sums_per_thread(const LinearOp& op) {
  return int64_t{std::min(op.rows, kMostTaskRows)} * kSumsPerRow;
}

// Part `index` of `count` even parts starts here.
int part_start(int total, int index, int count) {
  return static_cast<int>(int64_t{total} * index / count);
}

// Each round takes half of what is left, and the last one all of it. So long tasks come first, and
// the threads end close together.
int tapered_part_start(int total, int index, int threads, int rounds) {
  const int round = std::min(index / threads, rounds - 1);
  const int left = total >> round;
  const int taken = round + 1 < rounds ? left - left / 2 : left;
  return total - left + part_start(taken, index - round * threads, threads);
}

template <typename Kernels>
void run_with(const Kernels& kernels, const Processor& processor, const LinearOp& op,
              std::byte* workspace) {
  processor.for_each_row(op.rows, [&](int row) { kernels.prepare_row(op, row, workspace); });

  const int threads = processor.team.size();
  const int outputs = op.epilogue == Epilogue::kSwiGlu ? op.weight.rows / 2 : op.weight.rows;
  const int strips = ceil_div(outputs, kernels.strip_outputs);
  const int tiles = ceil_div(op.rows, kTileRows);
  const int row_parts = ceil_div(op.rows, kMostTaskRows);
  const int64_t products = int64_t{op.rows} * op.weight.rows * op.weight.columns;
  const uint64_t most_tasks = std::min<int64_t>(strips, products / kLeastTaskProducts);
  const int rounds =
      std::clamp(static_cast<int>(std::bit_width(most_tasks / threads)), 1, kMostRounds);
  const int round_tasks = std::min(strips, threads);
  const int output_parts = rounds * round_tasks;
  auto* const sums = reinterpret_cast<float*>(workspace + operands_bytes(op, processor.kernels));

  processor.team.run(row_parts * output_parts, [&](int task, int member) {
    const auto row_at = [&](int part) {
      return std::min(part_start(tiles, part, row_parts) * kTileRows, op.rows);
    };
    const auto output_at = [&](int part) {
      const int strip = tapered_part_start(strips, part, round_tasks, rounds);
      return std::min(strip * kernels.strip_outputs, outputs);
    };
    const int row_part = task / output_parts;
    const int output_part = task % output_parts;
    kernels.multiply({.op = op,
                      .operands = workspace,
                      .sums = sums + member * sums_per_thread(op),
                      .first_row = row_at(row_part),
                      .row_count = row_at(row_part + 1) - row_at(row_part),
                      .first_output = output_at(output_part),
                      .end_output = output_at(output_part + 1)});
  });
}

}  // namespace

int64_t slice_operands_bytes(WeightFormat format, const KernelSet& kernels) {
  return is_coded(format) ? coded_operands_bytes(format)
                          : int64_t{kSliceColumns} * kernels.operand_bytes;
}

int64_t row_operands_bytes(const Matrix& weight, const KernelSet& kernels) {
  return slice_operands_bytes(weight.format, kernels) * ceil_div(weight.columns, kSliceColumns);
}

int64_t linear_workspace_bytes(const LinearOp& op, const KernelSet& kernels, int thread_count) {
  if (op.weight.format == WeightFormat::kPlainBf16) {
    fail_input("the CPU multiplies only packed matrices, and this one of {} x {} is plain",
               op.weight.rows, op.weight.columns);
  }
  if (op.epilogue == Epilogue::kSwiGlu && op.weight.rows % 2 != 0) {
    fail_input("a gated product needs an even number of outputs, not {}", op.weight.rows);
  }
  return operands_bytes(op, kernels) + thread_count * sums_per_thread(op) * int64_t{sizeof(float)};
}

void run_linear(const Processor& processor, const LinearOp& op, std::byte* workspace) {
  if (op.rows == 0) return;
  if (is_coded(op.weight.format)) {
    run_with(processor.coded_kernels, processor, op, workspace);
  } else {
    run_with(processor.kernels, processor, op, workspace);
  }
}

}  // namespace plimsoll::cpu
