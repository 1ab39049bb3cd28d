#include "plan/explanation.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/byte_size.h"
#include "base/error.h"
#include "models/shard.h"

namespace plimsoll {
namespace {

std::string describe_needs(const Fitter& fitter, const Trial& trial) {
  if (!fitter.cache_fits(trial)) {
    return format_byte_size(most_cache_bytes(trial.front().footprint.shape)) +
           " of --kv-cache-memory-bytes";
  }
  const PlanRequest& request = fitter.request();
  const Surroundings& around = request.around;
  const auto on = [](int64_t bytes, std::string_view pool) {
    return fmt::format("{} on {}", format_byte_size(bytes), pool);
  };
  if (trial.device_bytes() <= around.device_limit_bytes) {
    const int64_t host_bytes = trial.fullest_on_host().needs.host.total_bytes;
    if (host_bytes > around.host_limit_bytes) return on(host_bytes, "the host");
    if (!fits_pools(request, trial))
      return on(trial.front().needs.host.total_bytes, "the host, in the leader");
  }
  return on(trial.device_bytes(),
            trial.leader ? "the fullest rank's device" : request.sizing.traits().name);
}

// In the trial's formats, and not divided.
ModelSpec whole_model(const Fitter& fitter, const Trial& trial) {
  return arrange(fitter.request().model->spec(), trial.arrangement, fitter.request().sizing);
}

int64_t all_weights_bytes(const ModelSpec& model, const Sizing& sizing) {
  using enum TensorUse;
  int64_t bytes = 0;
  for (const TensorUse use : {kLayer, kExpert, kHead, kLookup, kVector}) {
    bytes += tensor_bytes(model, sizing, use);
  }
  return bytes;
}

int bits_of(Precision precision) {
  return precision == Precision::kInt4 ? 4 : 8;
}

// What the user asked for is only reported. What fitting chose is a compromise.
void decide(Plan& plan, std::string sentence, bool was_asked_for,
            std::string_view forbidding_flag) {
  if (!was_asked_for) {
    sentence += fmt::format(" {} forbids this.", forbidding_flag);
    plan.compromises.push_back(sentence);
  }
  plan.decisions.push_back(std::move(sentence));
}

void explain_split(const Fitter& fitter, const Trial& trial, Plan& plan) {
  const ModelSpec& whole = fitter.request().model->spec();
  const Split& split = plan.split;
  std::vector<std::string> ways;
  if (split.replicas > 1) ways.push_back(fmt::format("there are {} replicas", split.replicas));
  if (split.stages > 1)
    ways.push_back(fmt::format("{} stages share the {} layers", split.stages, whole.layer_count()));
  if (split.tensor_ranks > 1) {
    ways.push_back(fmt::format("{} ranks divide each layer", split.tensor_ranks));
    if (split.spreads_experts && whole.routing) {
      const int experts = whole.routing->expert_count;
      ways.push_back(
          fmt::format("each holds {} of its {} experts", experts / split.tensor_ranks, experts));
    }
  }
  if (ways.empty()) return;
  plan.decisions.push_back(
      fmt::format("The model runs in {} ranks: {}.", split.all_ranks(), fmt::join(ways, "; ")));

  std::vector<std::string_view> decoded;
  for (size_t index = 0; index < whole.tensors.size(); ++index) {
    if (std::ranges::any_of(trial.ranks, [&](const ProcessTrial& rank) {
          return is_decoded_by_cut(whole.tensors[index], rank.model->spec().tensors[index]);
        })) {
      decoded.push_back(whole.tensors[index].sources.front().name);
    }
  }
  if (decoded.empty()) return;
  plan.decisions.push_back(fmt::format(
      "{} of the matrices, such as {}, are decoded to bf16, which takes more memory, since tensor "
      "ranks cut through their quantised groups. --pipeline-parallel-size cuts none.",
      decoded.size(), decoded.front()));
  plan.compromises.push_back(plan.decisions.back());
}

std::string describe_host_layers(const Fitter& fitter, const Trial& trial, const Plan& plan) {
  const auto has_on_host = [&](TensorUse use) {
    return std::ranges::any_of(trial.ranks, [&](const ProcessTrial& rank) {
      return tensor_bytes(rank.model->spec(), fitter.request().sizing, use, Placement::kHost) > 0;
    });
  };
  const std::string size = format_byte_size(plan.host_layer_bytes);
  const std::string_view whose = trial.leader ? " on each rank, at most," : "";
  const std::string_view head = trial.arrangement.has_head_on_host ? " and the head" : "";
  if (has_on_host(TensorUse::kExpert) && !has_on_host(TensorUse::kLayer) && head.empty()) {
    return fmt::format(
        "{} of the experts{} is in host memory. Every step reads from there those that its tokens "
        "are sent to, which is much slower.",
        size, whose);
  }
  return fmt::format(
      "{} of the {}layers{}{} is in host memory, and is read from there in every step, which is "
      "much slower.",
      size, has_on_host(TensorUse::kExpert) ? "experts, the rest of the " : "", head, whose);
}

void explain_lossless_steps(const Fitter& fitter, const Trial& trial, Plan& plan) {
  if (plan.max_num_batched_tokens < fitter.largest_rows()) {
    plan.decisions.push_back(fmt::format(
        "Steps take at most {} tokens instead of {}, to leave room for the cache. Answers do not "
        "change.",
        plan.max_num_batched_tokens, fitter.largest_rows()));
  }
  if (trial.arrangement.has_table_on_host) {
    plan.decisions.push_back(
        fmt::format("The embedding table ({}) is in host memory, where the GPU reads it. Answers "
                    "do not change.",
                    format_byte_size(tensor_bytes(whole_model(fitter, trial),
                                                  fitter.request().sizing, TensorUse::kLookup))));
  }
  if (trial.arrangement.has_tower_on_host) {
    plan.decisions.push_back(fmt::format(
        "The vision tower ({}) is in host memory, and passes through the GPU only for images. "
        "Answers do not change.",
        format_byte_size(
            tensor_bytes(whole_model(fitter, trial), fitter.request().sizing, TensorUse::kTower))));
  }
}

void explain_lossy_steps(const Fitter& fitter, const Trial& trial, Plan& plan) {
  const Arrangement& wanted = fitter.wanted();
  const Arrangement& chosen = trial.arrangement;
  const Sizing& sizing = fitter.request().sizing;
  if (chosen.context_tokens < wanted.context_tokens) {
    Arrangement whole = chosen;
    whole.context_tokens = wanted.context_tokens;
    plan.decisions.push_back(
        fmt::format("The context is {} tokens instead of the model's {}, which needs {}.",
                    chosen.context_tokens, wanted.context_tokens,
                    describe_needs(fitter, fitter.measure(whole))));
    plan.compromises.push_back(plan.decisions.back());
  }
  if (const int tokens = std::min(wanted.image_tokens, chosen.context_tokens);
      trial.front().footprint.image_tokens < tokens) {
    plan.decisions.push_back(fmt::format(
        "An image has at most {} tokens instead of {}. A larger one is scaled down, and its reply "
        "says so.",
        trial.front().footprint.image_tokens, tokens));
  }
  if (const std::optional<Precision> precision = chosen.precision) {
    decide(
        plan,
        fmt::format("The weights are quantised to {} bits ({}) as they load, and take {} instead "
                    "of {}. Answers {}.",
                    bits_of(*precision), precision_name(*precision),
                    format_byte_size(all_weights_bytes(whole_model(fitter, trial), sizing)),
                    format_byte_size(all_weights_bytes(fitter.request().model->spec(), sizing)),
                    precision == Precision::kInt4 ? "lose some quality" : "change slightly"),
        wanted.precision.has_value(), "--quantization none");
  }
  if (chosen.has_fp8_activations) {
    plan.decisions.emplace_back(
        "The inputs of the layers' products are rounded to 8 bits (fp8), with a scale for each "
        "token. Answers change more than with FP8 weights alone.");
    if (fitter.request().model->spec().routing)
      plan.decisions.back() += " Routed experts keep 16-bit inputs.";
  }
  if (chosen.cache_format == CacheFormat::kFp8) {
    decide(plan,
           fmt::format(
               "The KV cache has 8 bits (fp8_e4m3) instead of 16.{}",
               suits_fp8_cache(fitter.request().model->spec()) ? " Answers change slightly." : ""),
           wanted.cache_format == CacheFormat::kFp8, "--kv-cache-dtype bfloat16");
  }
  if (plan.host_layer_bytes > 0) {
    decide(plan, describe_host_layers(fitter, trial, plan), wanted.host_layer_bytes > 0,
           "--cpu-offload-gb 0");
  }
}

void add_warnings(const PlanRequest& request, Plan& plan) {
  if (request.options.host_layer_bytes > 0 && request.sizing.traits().is_host) {
    plan.warnings.emplace_back("--cpu-offload-gb has no effect, as the CPU computes.");
  }
  if (request.options.host_layer_bytes > 0 && plan.host && plan.host_layer_bytes == 0) {
    plan.warnings.emplace_back(
        "--cpu-offload-gb has no effect, as it is less than the first matrix that would move.");
  }
  if (plan.split.spreads_experts &&
      (!request.model->spec().routing || plan.split.tensor_ranks == 1)) {
    plan.warnings.push_back(
        fmt::format("--enable-expert-parallel has no effect, as {}.",
                    request.model->spec().routing
                        ? "experts are spread over tensor ranks, and --tensor-parallel-size is 1"
                        : "the model has no experts"));
  }
  if (request.options.has_fp8_activations && !request.sizing.traits().multiplies_fp8) {
    plan.warnings.push_back(fmt::format(
        "--activation-dtype fp8 gains no speed on {}: it needs a Hopper GPU's instructions.",
        request.sizing.traits().name));
  }
  if (request.options.kv_cache_format == CacheFormat::kFp8 &&
      !suits_fp8_cache(request.model->spec())) {
    plan.warnings.emplace_back(
        "This model's keys have a bias, which in Qwen2 and Qwen2.5 is too large for an 8-bit KV "
        "cache: answers may be nonsense. If so, leave out --kv-cache-dtype.");
  }
  if (plan.max_model_len == 1) {
    plan.warnings.emplace_back(
        "--max-model-len 1 leaves no room for a reply, so requests are refused. A longer context "
        "takes memory only while it is used.");
  }
  if (plan.concurrent_longest_requests < std::min(kFewConcurrentRequests, plan.max_num_seqs)) {
    plan.warnings.push_back(fmt::format(
        "The cache holds {} tokens, so only {} of the longest requests ({} tokens) can run at "
        "once. Others wait their turn.",
        plan.kv_capacity_tokens, plan.concurrent_longest_requests, plan.max_model_len));
  }
}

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
    changes.push_back(fmt::format("{}-bit weights", bits_of(*other.precision)));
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

void explain(const Fitter& fitter, const Trial& smallest, Plan& plan) {
  if (!plan.fits) {
    plan.refusal = fits_pools(fitter.request(), smallest) ? cache_refusal(fitter, smallest)
                                                          : pool_refusal(fitter, smallest, plan);
    return;
  }
  const std::string& notice = fitter.request().model->spec().notice;
  if (!notice.empty()) plan.decisions.push_back(notice);
  explain_split(fitter, smallest, plan);
  explain_lossless_steps(fitter, smallest, plan);
  explain_lossy_steps(fitter, smallest, plan);
  add_warnings(fitter.request(), plan);
}

}  // namespace plimsoll
