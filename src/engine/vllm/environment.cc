#include "engine/vllm/environment.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "base/spelling.h"

namespace plimsoll {
namespace {

using std::string_view;

constexpr std::array<string_view, 2> kReadElsewhere = {"VLLM_API_KEY", "VLLM_USE_MODELSCOPE"};
constexpr string_view kOwnRanks = "the engine starts and joins its own ranks, on this machine";
constexpr string_view kOwnKernels = "Plimsoll chooses its own kernels and graphs";
constexpr string_view kNoReports = "Plimsoll never reports its use";
constexpr string_view kOnlyText = "only text and images are read";
constexpr string_view kOwnLog = "PLIMSOLL_LOG says what is logged";

// A name that ends in '_' stands for all that begin with it.
constexpr auto kReasons = std::to_array<std::pair<string_view, string_view>>({
    {"VLLM_ALL2ALL_BACKEND", kOwnRanks},
    {"VLLM_ALLOW_LONG_MAX_MODEL_LEN", "--hf-overrides can raise max_position_embeddings"},
    {"VLLM_ALLOW_RUNTIME_LORA_UPDATING", "there is no LoRA"},
    {"VLLM_ATTENTION_BACKEND", kOwnKernels},
    {"VLLM_AUDIO_", kOnlyText},
    {"VLLM_CACHE_ROOT", "nothing is compiled at run time"},
    {"VLLM_CONFIGURE_LOGGING", kOwnLog},
    {"VLLM_CPU_KVCACHE_SPACE", "--kv-cache-memory-bytes bounds the KV cache"},
    {"VLLM_CPU_OMP_THREADS_BIND", "--threads and taskset choose the cores"},
    {"VLLM_DISABLE_COMPILE_CACHE", "nothing is compiled at run time"},
    {"VLLM_DO_NOT_TRACK", kNoReports},
    {"VLLM_DP_", kOwnRanks},
    {"VLLM_ENABLE_V1_MULTIPROCESSING", "the scheduler always runs in this process"},
    {"VLLM_ENGINE_ITERATION_TIMEOUT_S", "--stall-timeout bounds a step"},
    {"VLLM_ENGINE_READY_TIMEOUT_S", "loading has no deadline"},
    {"VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS", "--stall-timeout bounds a step"},
    {"VLLM_FLASH_ATTN_VERSION", kOwnKernels},
    {"VLLM_FLASHINFER_", kOwnKernels},
    {"VLLM_HOST_IP", kOwnRanks},
    {"VLLM_IMAGE_", "--image-fetch-timeout bounds a fetch"},
    {"VLLM_LOG_STATS_INTERVAL", kOwnLog},
    {"VLLM_LOGGING_", kOwnLog},
    {"VLLM_MEDIA_", "images are fetched and decoded on Plimsoll's own threads"},
    {"VLLM_NCCL_SO_PATH", "LD_LIBRARY_PATH chooses among copies of NCCL"},
    {"VLLM_NO_USAGE_STATS", kNoReports},
    {"VLLM_PORT", "--port chooses the server's port"},
    {"VLLM_PP_LAYER_PARTITION", "the plan divides the layers among the stages"},
    {"VLLM_RAY_", kOwnRanks},
    {"VLLM_RPC_TIMEOUT", "--stall-timeout bounds the wait for a rank"},
    {"VLLM_SERVER_DEV_MODE",
     "/sleep and its like are always there, for local callers or with a key"},
    {"VLLM_SKIP_P2P_CHECK", kOwnRanks},
    {"VLLM_TARGET_DEVICE", "--device chooses the device"},
    {"VLLM_USAGE_SOURCE", kNoReports},
    {"VLLM_USE_DEEP_GEMM", kOwnKernels},
    {"VLLM_USE_FLASHINFER_", kOwnKernels},
    {"VLLM_USE_RAY_", kOwnRanks},
    {"VLLM_USE_V1", "Plimsoll has one engine, which keeps to its memory limit"},
    {"VLLM_VIDEO_", kOnlyText},
    {"VLLM_WORKER_MULTIPROC_METHOD", kOwnRanks},
});

std::string describe(string_view name) {
  std::vector<string_view> names(kReadElsewhere.begin(), kReadElsewhere.end());
  for (const auto& [known, reason] : kReasons) {
    if (known.ends_with('_') ? name.starts_with(known) : name == known) {
      return fmt::format("{} has no effect: {}", name, reason);
    }
    if (!known.ends_with('_')) names.push_back(known);
  }
  const std::optional<string_view> meant = near_miss(name, names);
  return fmt::format("{} is not known, and has no effect{}", name,
                     meant ? fmt::format("; did you mean {}?", *meant) : "");
}

}  // namespace

std::vector<std::string> judge_vllm_environment() {
  std::vector<std::string> notices;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const string_view assignment = *entry;
    const string_view name = assignment.substr(0, assignment.find('='));
    if (!name.starts_with("VLLM_") || std::ranges::count(kReadElsewhere, name) > 0) continue;
    notices.push_back(describe(name));
  }
  std::ranges::sort(notices);
  return notices;
}

}  // namespace plimsoll
