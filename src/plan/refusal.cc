#include "plan/refusal.h"

#include <fmt/ranges.h>

#include <utility>

#include "base/byte_size.h"
#include "base/error.h"

namespace plimsoll {
namespace {

// "4-bit weights and an 8-bit KV cache". Empty if the arrangement is the wanted one.
std::string list_changes(const Arrangement& wanted, const Arrangement& other, bool lists_context) {
  std::vector<std::string> changes;
  if (lists_context && other.context_tokens < wanted.context_tokens) {
    changes.push_back(fmt::format("a context of {} tokens", other.context_tokens));
  }
  if (other.image_tokens < wanted.image_tokens) {
    changes.emplace_back("smaller images");
  }
  if (other.precision && !wanted.precision) {
    changes.push_back(fmt::format("{}-bit weights", nominal_bits(*other.precision)));
  }
  if (other.cache_format != wanted.cache_format) changes.emplace_back("an 8-bit KV cache");
  if (other.host_layer_bytes > wanted.host_layer_bytes) {
    changes.emplace_back("layers in host memory");
  } else if (other.has_table_on_host) {
    changes.emplace_back("its embedding table in host memory");
  }
  if (other.has_tower_on_host) changes.emplace_back("its vision tower in host memory");
  if (changes.size() < 2) return changes.empty() ? "" : changes.front();
  return fmt::format("{} and {}", fmt::join(changes.begin(), changes.end() - 1, ", "),
                     changes.back());
}

// These two are empty where they would not help.
std::string offer_shorter_context(const Fitter& fitter, const Arrangement& arrangement) {
  constexpr int kFineGranule = 256;
  const int shorter = fitter.longest_context_below(arrangement, kFineGranule);
  return shorter == 0 ? "" : fmt::format(", or pass --max-model-len {}", shorter);
}

// Names the first of the user's settings that alone keeps the model from fitting.
std::string offer_fitting(const Fitter& fitter) {
  const auto offer = [&]<typename Field>(Field FitOptions::* field, std::string_view remedy) {
    PlanRequest request = fitter.request();
    const Field usual = FitOptions().*field;
    if (std::exchange(request.options.*field, usual) == usual) return std::string();
    const Fitter freer(request);
    const std::optional<Arrangement> fitted = freer.search();
    if (!fitted) return std::string();
    const std::string changes = list_changes(freer.wanted(), *fitted, true);
    return fmt::format("\n  {} would make it fit{}{}", remedy, changes.empty() ? "" : ", with ",
                       changes);
  };
  for (const std::string& line :
       {offer(&FitOptions::adapt, "--fit auto"),
        offer(&FitOptions::max_num_batched_tokens, "leaving out --max-num-batched-tokens"),
        offer(&FitOptions::kv_cache_format, "leaving out --kv-cache-dtype"),
        offer(&FitOptions::quantization, "leaving out --quantization"),
        offer(&FitOptions::host_layer_bytes, "leaving out --cpu-offload-gb")}) {
    if (!line.empty()) return line;
  }
  return "";
}

std::string cache_refusal(const Fitter& fitter, const Trial& miss) {
  const PlanRequest& request = fitter.request();
  const int64_t bytes = most_cache_bytes(miss.front().footprint.shape);
  return fmt::format(
      "{} does not fit in a KV cache of {}\n  with a context of {} tokens the cache needs {}{}\n"
      "  raise --kv-cache-memory-bytes to {}{}",
      request.model_name, format_byte_size(request.options.kv_cache_limit_bytes.value_or(0)),
      miss.arrangement.context_tokens, format_byte_size(bytes), offer_fitting(fitter), bytes,
      offer_shorter_context(fitter, miss.arrangement));
}

// The pool that is too small.
struct Shortfall {
  const PoolPlan& pool;
  LimitNote note;
  bool is_device = false;
  std::string whose;
};

Shortfall find_shortfall(const PlanRequest& request, const Trial& miss, const Plan& plan) {
  const auto is_short = [](const PoolPlan& pool) { return pool.floor_bytes > pool.limit_bytes; };
  const auto whose = [&](const ProcessTrial& rank) {
    return miss.leader
               ? fmt::format(", in rank {} of {}", &rank - miss.ranks.data(), plan.ranks.size())
               : "";
  };
  const PoolPlan& device =
      plan.ranks.empty() ? plan.device : plan.ranks[&miss.fullest() - miss.ranks.data()].device;
  if (plan.leader && is_short(*plan.leader) && plan.leader->floor_bytes >= plan.floor_bytes &&
      !plan.host) {
    return {*plan.leader, request.leader_limit()};
  }
  if (is_short(device)) return {device, request.device_limit(), true, whose(miss.fullest())};
  if (plan.host && is_short(*plan.host))
    return {*plan.host, request.host_limit(), false, whose(miss.fullest_on_host())};
  PLIMSOLL_CHECK(plan.leader.has_value());
  return {*plan.leader, request.leader_limit()};
}

std::string pool_refusal(const Fitter& fitter, const Trial& miss, const Plan& plan) {
  const auto [pool, note, is_device, whose] = find_shortfall(fitter.request(), miss, plan);
  std::string shortage = note.origin;
  if (const std::string tried = list_changes(fitter.wanted(), miss.arrangement, false);
      !tried.empty()) {
    shortage += is_device || !plan.host ? ", which is too little even with " + tried
                                        : ", and the model fits the GPU only with " + tried;
  }
  std::vector<std::string> parts;
  for (const PlanLine& line : pool.lines) {
    parts.push_back(
        fmt::format("{} {}", account_name(line.account), format_byte_size(line.floor_bytes)));
  }
  std::string remedy =
      note.flag.empty()
          ? fmt::format("free another {}", format_byte_size(pool.floor_bytes - pool.limit_bytes))
          : fmt::format("raise {} to allow {}MiB", note.flag, (pool.floor_bytes + kMiB - 1) / kMiB);
  remedy += offer_shorter_context(fitter, miss.arrangement);
  if (plan.host) remedy += ", or run on the CPU with --device cpu";
  if (plan.host && plan.leader && is_device) {
    remedy +=
        fmt::format("\n  `plimsoll plan --gpus {}` compares the other splits", plan.ranks.size());
  }
  return fmt::format(
      "{} does not fit on {}{}\n  {}\n  with a context of {} tokens it needs {}: {}{}{}\n  {}",
      plan.model, pool.name, whose, shortage, plan.max_model_len,
      format_byte_size(pool.floor_bytes), fmt::join(parts, ", "), note.holders,
      offer_fitting(fitter), remedy);
}

}  // namespace

std::string describe_refusal(const Fitter& fitter, const Trial& miss, const Plan& plan) {
  return fits_pools(fitter.request(), miss) ? cache_refusal(fitter, miss)
                                            : pool_refusal(fitter, miss, plan);
}

}  // namespace plimsoll
