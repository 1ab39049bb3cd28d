#include "device/cpu/cpu_device.h"

#include <cstdlib>
#include <string>

#include "base/error.h"
#include "device/cpu/attention.h"
#include "device/cpu/cpu_stream.h"
#include "device/cpu/delta.h"
#include "device/cpu/linear.h"
#include "device/cpu/picks.h"
#include "memory/host_memory.h"

namespace plimsoll {
namespace {

constexpr CpuKernels kBestFirst[] = {CpuKernels::kAvx512Bf16, CpuKernels::kAvx512,
                                     CpuKernels::kAvx2, CpuKernels::kPortable};
constexpr int kMostThreads = 1024;
constexpr int64_t kStagingBytes = kMiB;

std::string supported_names() {
  std::string names;
  for (const CpuKernels kernels : kBestFirst) {
    if (!cpu_supports(kernels)) continue;
    names += fmt::format("{}{}", names.empty() ? "" : ", ", cpu_kernels_name(kernels));
  }
  return names;
}

CpuKernels default_kernels() {
  const char* const variable = std::getenv("PLIMSOLL_CPU_KERNELS");
  const std::string_view name = variable ? variable : "";
  for (const CpuKernels kernels : kBestFirst) {
    if (name.empty() ? cpu_supports(kernels) : name == cpu_kernels_name(kernels)) return kernels;
  }
  fail_input(
      "PLIMSOLL_CPU_KERNELS is \"{}\", which names no kernels\n  unset it, or use one of: {}", name,
      supported_names());
}

CpuKernels choose_kernels(const CpuOptions& options) {
  const CpuKernels kernels = options.kernels ? *options.kernels : default_kernels();
  if (!cpu_supports(kernels)) {
    fail_input("this CPU cannot run the {} kernels\n  set PLIMSOLL_CPU_KERNELS to one of: {}",
               cpu_kernels_name(kernels), supported_names());
  }
  return kernels;
}

const cpu::KernelSet& kernel_set([[maybe_unused]] CpuKernels kernels) {
#ifdef __x86_64__
  if (kernels == CpuKernels::kAvx512Bf16) return cpu::kAvx512Bf16Kernels;
  if (kernels == CpuKernels::kAvx512) return cpu::kAvx512Kernels;
  if (kernels == CpuKernels::kAvx2) return cpu::kAvx2Kernels;
#endif
  return cpu::kPortableKernels;
}

DeviceTraits cpu_traits(int thread_count, CpuKernels kernels) {
  if (thread_count < 1 || thread_count > kMostThreads) {
    fail_input("cannot compute on {} threads\n  ask for 1 to {}", thread_count, kMostThreads);
  }
  return {.name = fmt::format("the CPU ({} thread{}, {})", thread_count,
                              thread_count == 1 ? "" : "s", cpu_kernels_name(kernels)),
          .is_host = true,
          .steps_in_flight = 1,
          .smallest_step_rows = 16,
          .default_step_rows = 512,
          .default_sequences = 256,
          .largest_logit_rows = 32,
          .slab_bytes = 16 * kMiB,
          .loader_threads = std::min(thread_count, 8),
          .staging_bytes = kStagingBytes,
          .host_program_bytes = (thread_count - 1) * cpu::ThreadTeam::kStackBytes};
}

class CpuSizing final : public Sizing {
 public:
  CpuSizing(int thread_count, CpuKernels kernels)
      : traits_(cpu_traits(thread_count, kernels)),
        kernels_(kernel_set(kernels)),
        thread_count_(thread_count) {}

  const cpu::KernelSet& kernels() const { return kernels_; }
  const DeviceTraits& traits() const override { return traits_; }

  int64_t matrix_bytes(const Matrix& matrix) const override {
    constexpr int kLongestSide = 1 << 30;  // leaves room to pad an int
    if (std::min(matrix.rows, matrix.columns) < 1 ||
        std::max(matrix.rows, matrix.columns) > kLongestSide) {
      fail_input("the CPU cannot hold a matrix of {} x {}\n  check the model's config", matrix.rows,
                 matrix.columns);
    }
    return cpu::stored_bytes(matrix);
  }

  StreamFootprint stream_footprint(const StreamSpec& spec) const override {
    for (const CacheShape& shape : spec.cache_groups) {
      if (const auto* attention = std::get_if<AttentionShape>(&shape)) {
        cpu::check_attention_shape(*attention);
      } else {
        cpu::check_delta_shape(std::get<DeltaShape>(shape));
      }
    }
    return {.storage_bytes = cpu::stream_storage_bytes(spec.limits)};
  }

  int64_t workspace_bytes(const LinearOp& op) const override {
    return cpu::linear_workspace_bytes(op, kernels_, thread_count_);
  }
  int64_t workspace_bytes(const AttentionOp& op) const override {
    return cpu::attention_workspace_bytes(op, thread_count_);
  }
  int64_t workspace_bytes(const DeltaOp& op) const override {
    return cpu::delta_workspace_bytes(op, thread_count_);
  }
  int64_t workspace_bytes(const PickOp& op) const override {
    return cpu::pick_workspace_bytes(op, thread_count_);
  }

 private:
  const DeviceTraits traits_;
  const cpu::KernelSet& kernels_;
  const int thread_count_;
};

class CpuWeightWriter final : public WeightWriter {
 public:
  std::span<Bf16> buffer() override { return buffer_; }

  void write(const Matrix& matrix, int first_row, int row_count) override {
    PLIMSOLL_CHECK(first_row >= 0 && first_row + row_count <= matrix.rows);
    PLIMSOLL_CHECK(int64_t{row_count} * matrix.columns <= std::ssize(buffer_));
    cpu::store_rows(matrix, first_row, row_count, buffer_.data());
  }

  void write_coded(const Matrix& /*matrix*/, const CodedArea& /*area*/) override {
    fail_input("the CPU has no kernels for quantised weights");
  }
  void write_column_order(const Matrix& /*matrix*/) override {
    fail_input("the CPU has no kernels for quantised weights");
  }

 private:
  std::vector<Bf16> buffer_ = std::vector<Bf16>(kStagingBytes / sizeof(Bf16));
};

class CpuDevice final : public Device {
 public:
  CpuDevice(int thread_count, CpuKernels kernels)
      : sizing_(thread_count, kernels), team_(thread_count) {}

  const Sizing& sizing() const override { return sizing_; }
  PageMapper& mapper() override { return mapper_; }
  PageMapper& host_mapper() override { return mapper_; }

  std::unique_ptr<WeightWriter> open_writer() override {
    return std::make_unique<CpuWeightWriter>();
  }

  std::unique_ptr<Stream> open_stream(const StreamSpec& spec, std::byte* storage) override {
    return cpu::open_stream({sizing_.kernels(), team_}, spec.limits, storage);
  }

 private:
  const CpuSizing sizing_;
  HostMapper mapper_;
  cpu::ThreadTeam team_;
};

}  // namespace

std::string_view cpu_kernels_name(CpuKernels kernels) {
  constexpr std::string_view kNames[] = {"portable", "avx2", "avx512", "avx512_bf16"};
  return kNames[static_cast<int>(kernels)];
}

bool cpu_supports(CpuKernels kernels) {
#ifdef __x86_64__
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512f") &&
                          __builtin_cpu_supports("avx512bw") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  if (kernels == CpuKernels::kAvx2) return has_avx2;
  if (kernels == CpuKernels::kAvx512) return has_avx512;
  if (kernels == CpuKernels::kAvx512Bf16) return has_avx512 && __builtin_cpu_supports("avx512bf16");
#endif
  return kernels == CpuKernels::kPortable;
}

std::unique_ptr<Sizing> make_cpu_sizing(const CpuOptions& options) {
  return std::make_unique<CpuSizing>(options.thread_count, choose_kernels(options));
}

std::unique_ptr<Device> open_cpu_device(const CpuOptions& options) {
  return std::make_unique<CpuDevice>(options.thread_count, choose_kernels(options));
}

}  // namespace plimsoll
