#include <algorithm>

#include "base/byte_size.h"
#include "base/error.h"
#include "base/thread_pool.h"
#include "device/gpu.h"
#include "device/gpu_experts.h"
#include "device/gpu_layout.h"

namespace plimsoll {
namespace {

// Allowances for foreign bytes, from measurements on an H100. The ledger is corrected by what is
// measured on the card at hand.
constexpr int64_t kContextBaseBytes = 64 * kMiB;
constexpr int64_t kContextBytesPerMultiprocessor = 1536 * kKiB;
constexpr int64_t kDefaultStackBytesPerThread = kKiB;  // given back once the context is open
constexpr int64_t kModulesBytes = 48 * kMiB;
constexpr int64_t kGraphBytesPerLayer = 32 * kKiB;
constexpr int64_t kHostLibrariesBytes = 768 * kMiB;
// NCCL's kernels need a stack, which the context then keeps for every thread.
constexpr int64_t kNcclStackBytesPerThread = 2 * kKiB;
constexpr int64_t kNcclModulesBytes = 160 * kMiB;
constexpr int64_t kNcclCommunicatorBytes = 80 * kMiB;
constexpr int64_t kNcclHostBytes = 320 * kMiB;

constexpr int kVectorElements = 8;  // kernels move 16 bytes at a time

DeviceTraits traits_of(const GpuCard& card) {
  const bool is_large = card.total_bytes >= 70 * kGiB;
  const int64_t context_bytes =
      kContextBaseBytes + card.multiprocessors * kContextBytesPerMultiprocessor;
  const int64_t threads = int64_t{card.multiprocessors} * card.threads_per_multiprocessor;
  return {
      .name =
          fmt::format("GPU {} ({}, {})", card.index, card.name, format_byte_size(card.total_bytes)),
      .is_host = false,
      .steps_in_flight = 2,
      .smallest_step_rows = 64,
      .default_step_rows = is_large ? 8192 : 2048,
      .default_sequences = is_large ? 1024 : 256,
      .largest_logit_rows = is_large ? 512 : 256,
      .slab_bytes = 32 * kMiB,
      .tower_slice_patches = 4096,
      .tower_step_patches = is_large ? 16384 : 4096,
      .loader_threads = std::clamp(usable_core_count(), 2, 12),
      .staging_bytes = 4 * kMiB,
      .multiplies_fp8 = card.multiplies_fp8,
      .context_bytes = context_bytes,
      .context_opening_bytes = context_bytes + threads * kDefaultStackBytesPerThread,
      .host_program_bytes = kHostLibrariesBytes,
  };
}

void check_shape(const AttentionShape& shape) {
  if (shape.head_size == 64 || shape.head_size == 128 || shape.head_size == 256) return;
  fail_input(
      "the model's head_dim is {}, but the GPU kernels cover 64, 128 and 256\n"
      "  run this model with --device cpu",
      shape.head_size);
}

void check_shape(const DeltaShape& shape) {
  if (shape.key_size == kDeltaHeadSize && shape.value_size == kDeltaHeadSize) return;
  fail_input(
      "the model's linear attention has keys of {} and values of {}, but the GPU kernels cover {}\n"
      "  run this model with --device cpu",
      shape.key_size, shape.value_size, kDeltaHeadSize);
}

class GpuSizing final : public Sizing {
 public:
  explicit GpuSizing(const GpuCard& card) : card_(card), traits_(traits_of(card)) {}

  const DeviceTraits& traits() const override { return traits_; }

  int64_t matrix_bytes(const Matrix& matrix) const override {
    if (matrix.format != WeightFormat::kPlainBf16 && matrix.columns % kVectorElements != 0) {
      fail_input(
          "a layer's width is {}, but on a GPU it must be a multiple of {}\n"
          "  run this model with --device cpu",
          matrix.columns, kVectorElements);
    }
    if (is_coded(matrix.format)) return CodedLayout(matrix).total_bytes;
    return int64_t{matrix.rows} * matrix.columns * int64_t{sizeof(Bf16)};
  }

  StreamFootprint stream_footprint(const StreamSpec& spec) const override {
    for (const CacheShape& cache : spec.cache_groups) {
      std::visit([](const auto& shape) { check_shape(shape); }, cache);
    }
    const int largest_rows = std::min({spec.limits.rows, spec.limits.segments, kLargestGraphRows});
    int graphs = 0;
    for (int rows = 1; spec.use_graphs && rows <= largest_rows; rows = row_bucket(rows) + 1) {
      ++graphs;
    }
    const StreamStorage storage(card_, spec);
    return {
        .storage_bytes = storage.total_bytes,
        .staging_bytes = traits_.steps_in_flight * (storage.inputs_bytes + storage.results_bytes),
        .kernels_bytes = kModulesBytes + kGraphBytesPerLayer * spec.layer_count * graphs,
    };
  }

  CollectivesFootprint collectives_footprint(const Split& split) const override {
    const int communicators = (split.tensor_ranks > 1 ? 1 : 0) + (split.stages > 1 ? 1 : 0);
    if (communicators == 0) return {};
    const int64_t threads = int64_t{card_.multiprocessors} * card_.threads_per_multiprocessor;
    return {threads * kNcclStackBytesPerThread + kNcclModulesBytes +
                communicators * kNcclCommunicatorBytes,
            kNcclHostBytes};
  }

  int64_t workspace_bytes(const ExpertsOp& op) const override {
    return ExpertsWorkspace(op).total_bytes;
  }
  int64_t workspace_bytes(const JoinColumnsOp& op) const override {
    return int64_t{sizeof(float)} * op.rows * op.part_width * op.part_count;
  }
  int64_t workspace_bytes(const LinearOp& op) const override {
    return LinearWorkspace(op).total_bytes;
  }
  int64_t workspace_bytes(const AttentionOp& op) const override {
    return AttentionWorkspace(card_, op).total_bytes;
  }
  int64_t workspace_bytes(const DeltaOp& op) const override {
    return DeltaWorkspace(op).total_bytes;
  }
  int64_t workspace_bytes(const PickOp& /*op*/) const override { return 0; }

  int64_t workspace_bytes(const PatchAttentionOp& op) const override {
    if (op.head_size % kVectorElements != 0 || op.head_size > kLargestPatchHeadSize) {
      fail_input(
          "the vision tower's heads have {} channels, but the GPU kernels cover multiples of {} up "
          "to {}\n  run this model with --device cpu, or with --language-model-only",
          op.head_size, kVectorElements, kLargestPatchHeadSize);
    }
    return 0;
  }

 private:
  GpuCard card_;
  DeviceTraits traits_;
};

}  // namespace

std::unique_ptr<Sizing> make_gpu_sizing(const GpuCard& card) {
  return std::make_unique<GpuSizing>(card);
}

}  // namespace plimsoll
