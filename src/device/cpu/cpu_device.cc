#include "device/cpu/cpu_device.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include <string>

#include "base/environment.h"
#include "base/error.h"
#include "device/cpu/attention.h"
#include "device/cpu/cpu_stream.h"
#include "device/cpu/cpu_writer.h"
#include "device/cpu/delta.h"
#include "device/cpu/experts.h"
#include "device/cpu/linear.h"
#include "device/cpu/patch_attention.h"
#include "device/cpu/picks.h"
#include "memory/host_memory.h"

namespace plimsoll {
namespace {

constexpr CpuKernels kBestFirst[] = {CpuKernels::kAvx512Bf16, CpuKernels::kAvx512Vnni,
                                     CpuKernels::kAvx512,     CpuKernels::kAvx2Vnni,
                                     CpuKernels::kAvx2,       CpuKernels::kPortable};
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
  const std::string name = environment_variable("PLIMSOLL_CPU_KERNELS").value_or("");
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

struct KernelSets {
  const cpu::KernelSet& floats;
  const cpu::CodedKernelSet& coded;
};

KernelSets kernel_sets([[maybe_unused]] CpuKernels kernels) {
#ifdef __x86_64__
  using enum CpuKernels;
  if (kernels == kAvx512Bf16) return {cpu::kAvx512Bf16Kernels, cpu::kAvx512VnniCodedKernels};
  if (kernels == kAvx512Vnni) return {cpu::kAvx512Kernels, cpu::kAvx512VnniCodedKernels};
  if (kernels == kAvx512) return {cpu::kAvx512Kernels, cpu::kAvx512CodedKernels};
  if (kernels == kAvx2Vnni) return {cpu::kAvx2Kernels, cpu::kAvx2VnniCodedKernels};
  if (kernels == kAvx2) return {cpu::kAvx2Kernels, cpu::kAvx2CodedKernels};
#endif
  return {cpu::kPortableKernels, cpu::kPortableCodedKernels};
}

#ifdef __x86_64__
// Not every compiler's __builtin_cpu_supports() knows these two.
bool has_f16c() {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
}

bool has_avx_vnni() {
  constexpr unsigned kAvxVnniBit = 1U << 4;
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) != 0 && (eax & kAvxVnniBit) != 0;
}
#endif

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
          .tower_slice_patches = 512,
          .tower_step_patches = 1024,
          .loader_threads = std::min(thread_count, 8),
          .staging_bytes = kStagingBytes,
          .host_program_bytes = (thread_count - 1) * cpu::ThreadTeam::kStackBytes};
}

class CpuSizing final : public Sizing {
 public:
  CpuSizing(int thread_count, CpuKernels kernels)
      : traits_(cpu_traits(thread_count, kernels)),
        kernels_(kernel_sets(kernels)),
        thread_count_(thread_count) {}

  const KernelSets& kernels() const { return kernels_; }
  const DeviceTraits& traits() const override { return traits_; }

  int64_t matrix_bytes(const Matrix& matrix) const override {
    constexpr int kLongestSide = 1 << 30;  // leaves room to pad an int
    if (std::min(matrix.rows, matrix.columns) < 1 ||
        std::max(matrix.rows, matrix.columns) > kLongestSide) {
      fail_input("the CPU cannot hold a matrix of {} x {}\n  check the model's config", matrix.rows,
                 matrix.columns);
    }
    return is_coded(matrix.format) ? cpu::CodedPanels(matrix).total_bytes
                                   : cpu::stored_bytes(matrix);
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

  CollectivesFootprint collectives_footprint(const Split& split) const override {
    return {.device_bytes = cpu::Exchange::resident_bytes(split)};
  }

  int64_t workspace_bytes(const ExpertsOp& op) const override {
    return cpu::experts_workspace_bytes(op, kernels_.floats, thread_count_);
  }
  int64_t workspace_bytes(const JoinColumnsOp& /*op*/) const override { return 0; }
  int64_t workspace_bytes(const LinearOp& op) const override {
    return cpu::linear_workspace_bytes(op, kernels_.floats, thread_count_);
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
  int64_t workspace_bytes(const PatchAttentionOp& op) const override {
    return cpu::patch_attention_workspace_bytes(op, thread_count_);
  }

 private:
  const DeviceTraits traits_;
  const KernelSets kernels_;
  const int thread_count_;
};

class CpuDevice final : public Device {
 public:
  CpuDevice(int thread_count, CpuKernels kernels)
      : sizing_(thread_count, kernels), team_(thread_count) {}

  const Sizing& sizing() const override { return sizing_; }
  PageMapper& mapper() override { return mapper_; }
  PageMapper& host_mapper() override { return mapper_; }

  std::unique_ptr<WeightWriter> open_writer() override {
    return cpu::open_writer(sizing_.kernels().coded, kStagingBytes);
  }

  std::unique_ptr<Stream> open_stream(const StreamSpec& spec, std::byte* storage) override {
    return cpu::open_stream({sizing_.kernels().floats, sizing_.kernels().coded, team_}, spec.limits,
                            storage, exchange_ ? &*exchange_ : nullptr);
  }

  std::string open_meeting(const Split& split) override {
    return meeting_.emplace(cpu::Exchange::shared_bytes(split)).address();
  }

  void join(const Shard& shard, const std::string& meeting,
            std::span<std::byte> /*scratch*/) override {
    exchange_.emplace(shard, meeting);
  }

 private:
  const CpuSizing sizing_;
  HostMapper mapper_;
  cpu::ThreadTeam team_;
  std::optional<SharedPages> meeting_;
  std::optional<cpu::Exchange> exchange_;
};

}  // namespace

std::string_view cpu_kernels_name(CpuKernels kernels) {
  constexpr std::string_view kNames[] = {"portable", "avx2",        "avx2_vnni",
                                         "avx512",   "avx512_vnni", "avx512_bf16"};
  return kNames[static_cast<int>(kernels)];
}

bool cpu_supports(CpuKernels kernels) {
#ifdef __x86_64__
  const bool has_avx2 =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c();
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512f") &&
                          __builtin_cpu_supports("avx512bw") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  const bool has_vnni = has_avx512 && __builtin_cpu_supports("avx512vnni");
  if (kernels == CpuKernels::kAvx2) return has_avx2;
  if (kernels == CpuKernels::kAvx2Vnni) return has_avx2 && has_avx_vnni();
  if (kernels == CpuKernels::kAvx512) return has_avx512;
  if (kernels == CpuKernels::kAvx512Vnni) return has_vnni;
  if (kernels == CpuKernels::kAvx512Bf16) return has_vnni && __builtin_cpu_supports("avx512bf16");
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
