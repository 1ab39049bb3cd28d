#pragma once

// What the kernels of a DeltaOp share. A page holds each value head's state as [value, key], and
// then the convolution's last inputs as [kTaps - 1, convolved_width()].

#include "device/cuda/kernel_tools.cuh"
#include "device/gpu_layout.h"

namespace plimsoll::gpu {

// The parts of the batch that they read.
struct DeltaBatch {
  DeltaBatch(const DeviceBatch& batch, const DeltaOp& op)
      : row_offsets(batch.row_offsets), pages(batch.pages), group(batch.groups[op.cache_group]) {}

  const int32_t* row_offsets;
  const int32_t* pages;
  DeviceCacheGroup group;
};

// For a segment that has rows.
struct StatePages {
  __device__ StatePages(const DeltaOp& op, const DeltaBatch& batch, int segment) {
    const auto page_at = [&](int index) {
      return op.pages + batch.pages[index] * op.shape.page_bytes();
    };
    const bool is_fresh = batch.group.cached_tokens[segment] == 0;
    before = is_fresh ? nullptr : page_at(batch.group.page_offsets[segment]);
    after = page_at(batch.group.page_offsets[segment + 1] - 1);
  }

  const std::byte* before;  // null: zeros
  std::byte* after;
};

// Of the first of a channel's keys, in floats from the start of a page.
__device__ inline int state_offset(int head, int channel) {
  return (head * kDeltaHeadSize + channel) * kDeltaHeadSize;
}

// Where a value head's q, k and v are in a convolved row.
struct HeadColumns {
  __device__ HeadColumns(const DeltaShape& shape, int head)
      : q(head / (shape.value_heads / shape.key_heads) * kDeltaHeadSize),
        k(shape.key_width() + q),
        v(2 * shape.key_width() + head * kDeltaHeadSize) {}

  int q;
  int k;
  int v;
};

}  // namespace plimsoll::gpu
