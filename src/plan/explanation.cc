#include "plan/explanation.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/byte_size.h"
#include "base/error.h"
#include "models/shard.h"
#include "plan/refusal.h"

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
                    nominal_bits(*precision), precision_name(*precision),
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

}  // namespace

void explain(const Fitter& fitter, const Trial& smallest, Plan& plan) {
  if (!plan.fits) {
    plan.refusal = describe_refusal(fitter, smallest, plan);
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
