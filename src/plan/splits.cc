#include "plan/splits.h"

#include <algorithm>
#include <tuple>

#include "base/error.h"
#include "models/shard.h"
#include "plan/fitter.h"

namespace plimsoll {
namespace {

// A line for each that divides the model, with so many ranks in each of the replicas.
std::string list_dividing(const ModelSpec& model, int replica_ranks, int replicas) {
  std::string lines;
  for (Split split : splits_of(model, replica_ranks)) {
    if (split.replicas > 1 || find_misfit(model, split)) continue;
    split.replicas = replicas;
    lines += "\n    " + (split.all_ranks() == 1 ? "no flags, for one GPU" : split_flags(split));
  }
  return lines;
}

std::string offer_splits(const ModelSpec& model, const Split& split) {
  const int ranks = split.replica_ranks();
  if (const std::string same = list_dividing(model, ranks, split.replicas); !same.empty()) {
    return fmt::format("these do, also on {} GPUs:{}", split.all_ranks(), same);
  }
  std::string fewer;
  for (int count = ranks - 1; fewer.empty() && count > 0; --count) {
    fewer = list_dividing(model, count, split.replicas);
  }
  std::string more;
  for (int count = ranks + 1; more.empty() && count <= 2 * ranks; ++count) {
    more = list_dividing(model, count, split.replicas);
  }
  return fmt::format("no split into {} ranks does; these are the nearest:{}{}", ranks, fewer, more);
}

// Of the weights, where splits differ only in what fitting chose.
int weight_bits(const PlanSummary& summary) {
  const std::optional<Precision> precision = precision_named(summary.quantization.value_or(""));
  return !precision ? 16 : precision == Precision::kInt4 ? 4 : 8;
}

}  // namespace

std::vector<Split> splits_of(const ModelSpec& model, int ranks) {
  std::vector<Split> splits;
  for (int replicas = 1; replicas <= ranks; ++replicas) {
    for (int stages = 1; stages * replicas <= ranks; ++stages) {
      if (ranks % (stages * replicas) != 0) continue;
      const int tensor_ranks = ranks / (stages * replicas);
      splits.push_back({tensor_ranks, stages, replicas, false});
      if (model.routing && tensor_ranks > 1)
        splits.push_back({tensor_ranks, stages, replicas, true});
    }
  }
  return splits;
}

void check_split(const std::string& model_name, const ModelSpec& model, const Split& split) {
  if (split.replica_ranks() == 1) return;
  if (const std::optional<std::string> misfit = find_misfit(model, split)) {
    fail_input("{} does not divide {}, since {}\n  {}", split_flags(split), model_name, *misfit,
               offer_splits(model, split));
  }
}

std::string split_flags(const Split& split) {
  std::string flags;
  if (split.tensor_ranks > 1)
    flags += fmt::format(" --tensor-parallel-size {}", split.tensor_ranks);
  if (split.stages > 1) flags += fmt::format(" --pipeline-parallel-size {}", split.stages);
  if (split.replicas > 1) flags += fmt::format(" --data-parallel-size {}", split.replicas);
  if (split.spreads_experts) flags += " --enable-expert-parallel";
  return flags.erase(0, 1);
}

bool is_better(const SplitSummary& one, const SplitSummary& other) {
  if (!one.fits || !other.fits) {
    const auto nearness = [](const SplitSummary& summary) {
      return std::tuple(summary.fits, summary.misfit.empty(),
                        -summary.floor_bytes - summary.host_weights_bytes);
    };
    return nearness(one) > nearness(other);
  }
  const auto merit = [](const SplitSummary& summary) {
    const Split& split = summary.split;
    return std::tuple(
        -summary.host_layer_bytes, weight_bits(summary),
        summary.kv_cache_dtype == cache_format_name(CacheFormat::kBf16), summary.max_model_len,
        std::min(summary.concurrent_longest_requests / split.replicas, kFewConcurrentRequests),
        split.replicas, -split.stages, summary.concurrent_longest_requests, -summary.floor_bytes);
  };
  return merit(one) > merit(other);
}

}  // namespace plimsoll
