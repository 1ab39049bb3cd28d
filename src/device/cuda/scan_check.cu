// One block judges one scan. Each thread walks a stretch of it, first from a guess and then from
// where its neighbour ended, until no start changes. The walks are then those of one reader.

#include "device/cuda/kernel_tools.cuh"
#include "device/cuda/picture_kernels.h"
#include "device/scan_walk.h"

namespace plimsoll::gpu {
namespace {

constexpr int kThreads = 1024;
constexpr int kLeastStretchBits = 2048;
// Codes that will not fall into step are left to the CPU after so many bits in a row.
constexpr int kMostSerialBits = 1 << 19;
constexpr int kLeastRounds = 12;

__device__ void copy_words(void* to, const void* from, int64_t bytes) {
#pragma unroll 4
  for (int64_t word = threadIdx.x; word < bytes / 16; word += kThreads) {
    static_cast<uint4*>(to)[word] = static_cast<const uint4*>(from)[word];
  }
  __syncthreads();
}

__device__ bool are_intervals_whole(const ScanHead& head, const StagedScan& scan) {
  bool is_whole = true;
  for (int interval = threadIdx.x; interval < head.interval_count; interval += kThreads) {
    is_whole &= scan.is_interval_whole(head, interval);
  }
  return __syncthreads_and(is_whole) != 0;
}

__device__ bool is_one_interval_whole(const ScanHead& head, const StagedScan& scan) {
  __shared__ int end_bits[kThreads];
  __shared__ short2 end_places[kThreads];
  __shared__ int blocks;
  const int thread = threadIdx.x;
  const int end_bit = 8 * scan.offsets_bytes[1];
  const int stretch_bits = max((end_bit + kThreads - 1) / kThreads, kLeastStretchBits);
  const int stop_bit = min((thread + 1) * stretch_bits, end_bit);
  ScanPlace from{thread * stretch_bits};
  const bool has_stretch = from.bit < end_bit;
  if (thread == 0) blocks = 0;

  ScanWalk walk;
  bool has_moved = has_stretch;
  for (int rounds = max(kMostSerialBits / stretch_bits, kLeastRounds);
       __syncthreads_or(has_moved) != 0; --rounds) {
    if (rounds == 0) return false;
    if (has_moved) walk = walk_scan(head, scan.words, from, stop_bit, end_bit);
    end_bits[thread] = walk.end.bit;
    end_places[thread] = make_short2(walk.end.block, walk.end.coefficient);
    __syncthreads();
    has_moved = false;
    if (has_stretch && thread > 0) {
      const ScanPlace start{end_bits[thread - 1], end_places[thread - 1].x,
                            end_places[thread - 1].y};
      has_moved = !start.is_same(from);
      from = start;
    }
  }
  atomicAdd(&blocks, walk.blocks);
  const bool is_last = has_stretch && stop_bit == end_bit;
  const bool is_fine = is_last ? walk.ends_cleanly_at(end_bit) : !walk.has_bad_code;
  return __syncthreads_and(is_fine) != 0 && blocks == head.blocks_of(0);
}

__global__ void __launch_bounds__(kThreads) check_scans(const __grid_constant__ ScanChecks checks) {
  __shared__ ScanHead head;
  const ScanChecks::Check& check = checks.checks[blockIdx.x];
  copy_words(check.copy, check.staged, check.bytes);
  copy_words(&head, check.copy, sizeof(head));
  const StagedScan scan(check.copy, head.interval_count);
  const bool is_whole =
      head.interval_count > 1 ? are_intervals_whole(head, scan) : is_one_interval_whole(head, scan);
  if (threadIdx.x == 0) *check.is_whole = is_whole ? 1 : 0;
}

}  // namespace

void launch_scan_checks(cudaStream_t stream, const ScanChecks& checks) {
  if (checks.count > 0) launch({stream}, check_scans, checks.count, kThreads, 0, checks);
}

}  // namespace plimsoll::gpu
