#include "cli/workload.h"

#include <algorithm>

#include "base/error.h"
#include "cli/flags/flag_group.h"
#include "plan/fit_options.h"

namespace plimsoll {
namespace {

Workload parse_workload(std::string_view text) {
  const size_t times = text.find('x');
  const size_t slash = text.find('/');
  if (slash == text.npos || times > slash) {
    fail_input("the workload '{}' is not PROMPTSxIN/OUT, such as 256x128/128", text);
  }
  return {parse_count(text.substr(0, times), 1, kMostSequences),
          parse_token_count(text.substr(times + 1, slash - times - 1), 1, kMostTokens),
          parse_token_count(text.substr(slash + 1), 1, kMostTokens)};
}

// The tokens that a sequence's first `rows` rows see, summed.
double seen_tokens(double rows, int window_tokens) {
  const double growing = window_tokens == 0 ? rows : std::min<double>(rows, window_tokens);
  return growing * (growing + 1) / 2 + (rows - growing) * growing;
}

}  // namespace

std::vector<Workload> parse_workloads(std::string_view text) {
  std::vector<Workload> workloads;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(',', start), text.size());
    workloads.push_back(parse_workload(text.substr(start, end - start)));
    start = end + 1;
  }
  return workloads;
}

Work work_on_weights(const Workload& workload, const Plan& plan) {
  const double steps = workload.output_tokens;
  const double rows = workload.input_tokens + steps - 1;
  return {.read_bytes = steps * plan.bytes_read_per_step,
          .weight_flops = 2.0 * workload.prompt_count *
                          (rows * plan.layer_parameters + steps * plan.head_parameters)};
}

Work whole_work(const Workload& workload, const Plan& plan, const std::vector<LayerCache>& caches) {
  const double prompts = workload.prompt_count;
  const double decodes = workload.output_tokens - 1;
  Work work = work_on_weights(workload, plan);
  double key_value_bytes = 0;
  for (LayerCache layer : caches) {
    if (layer.kind == CacheKind::kState) {
      work.read_bytes += prompts * decodes * layer.page_bytes();
      continue;
    }
    AttentionShape& shape = layer.shape;
    shape.cache_format = *parse_kv_cache_dtype(plan.kv_cache_dtype);
    const double in_prefill = seen_tokens(workload.input_tokens, shape.window_tokens);
    const double in_all = seen_tokens(workload.input_tokens + decodes, shape.window_tokens);
    work.attention_flops += prompts * in_all * 4 * shape.heads * shape.head_size;
    key_value_bytes += prompts * (in_all - in_prefill) * shape.page_bytes() / kBlockTokens;
  }
  // A step reads at most the whole cache, and the weights again.
  const double capacity_bytes =
      std::max(1.0 * plan.kv_capacity_tokens * plan.kv_bytes_per_token, 1.0);
  const double more_steps =
      std::max(key_value_bytes / capacity_bytes - workload.output_tokens, 0.0);
  work.read_bytes += key_value_bytes + more_steps * plan.bytes_read_per_step;
  return work;
}

// The CPU multiplies integer codes by activations of 16 bits, or of 8 for int4, and a register
// holds so many times more of those than of the floats, or the bf16, that it is timed with.
int integer_speedup(const Plan& plan) {
  if (plan.host || !plan.quantization || plan.quantization == "fp8") return 1;
  const int timed_bits = plan.device.name.find("avx512_bf16") == std::string::npos ? 32 : 16;
  return timed_bits / (plan.quantization == "int4" ? 8 : 16);
}

double limit_seconds(const Work& work, const Plan& plan, const HardwareLimits& hardware) {
  // Tensor cores are rated twice as fast in FP8 as in the bf16 that they are timed with.
  const bool has_fp8_products = plan.host && plan.activation_dtype == "fp8";
  const int speedup = has_fp8_products ? 2 : integer_speedup(plan);
  const double flops = work.weight_flops / speedup + work.attention_flops;
  return std::max(work.read_bytes / hardware.read_bytes_per_second, flops / hardware.flops);
}

}  // namespace plimsoll
