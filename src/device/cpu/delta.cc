#include "device/cpu/delta.h"

#include "base/error.h"

namespace plimsoll::cpu {

void check_delta_shape(const DeltaShape& shape) {
  for (const int size : {shape.key_size, shape.value_size}) {
    if (size > 0 && size % kDeltaHeadMultiple == 0 && size <= kLargestDeltaHead) continue;
    fail_input(
        "the CPU has no Gated DeltaNet kernel for keys of {} and values of {}\n"
        "  choose a model where both are multiples of {}, up to {}",
        shape.key_size, shape.value_size, kDeltaHeadMultiple, kLargestDeltaHead);
  }
  if (shape.key_heads <= 0 || shape.value_heads <= 0 || shape.value_heads % shape.key_heads != 0) {
    fail_input("{} value heads cannot share {} key heads evenly\n  check the model's config",
               shape.value_heads, shape.key_heads);
  }
}

int64_t delta_workspace_bytes(const DeltaOp& op, int /*thread_count*/) {
  check_delta_shape(op.shape);
  return 0;
}

void run_delta(const Processor& processor, const Batch& batch, const DeltaOp& op,
               std::byte* /*workspace*/) {
  PLIMSOLL_CHECK(static_cast<size_t>(op.rows) == batch.tokens.size());
  const PageTable& table = batch.page_tables[op.cache_group];
  const auto page_at = [&](int entry) {
    return op.pages + table.pages[entry] * op.shape.page_bytes();
  };
  const int heads = op.shape.key_heads;
  const int task_count = static_cast<int>(batch.segments.size()) * heads;
  processor.team.run(task_count, [&](int task, int /*member*/) {
    // Prompts come last in a batch. They go first, so that the job ends on short tasks.
    const int index = (task_count - 1 - task) / heads;
    const Segment& segment = batch.segments[index];
    processor.kernels.recur(
        {.op = op,
         .segment = segment,
         .key_head = task % heads,
         .page_before = segment.cached_tokens > 0 ? page_at(table.offsets[index]) : nullptr,
         .page = page_at(table.offsets[index + 1] - 1)});
  });
}

}  // namespace plimsoll::cpu
