#include "plan/planner.h"

#include <algorithm>

#include "base/error.h"
#include "models/activations.h"
#include "plan/explanation.h"
#include "plan/fitter.h"

namespace plimsoll {
namespace {

// An arrangement that fits, or else the nearest miss.
struct Outcome {
  explicit Outcome(const Fitter& fitter) {
    const std::optional<Arrangement> found = fitter.search();
    fits = found.has_value();
    smallest = fitter.measure(found ? *found : fitter.nearest_miss());
    chosen = fitter.with_chosen_step(smallest);
  }

  bool fits = false;
  Trial smallest;
  Trial chosen;
};

PoolPlan pool_plan(std::string name, int64_t limit_bytes, const PoolBytes& floor,
                   const PoolBytes& peak) {
  PoolPlan pool{std::move(name), limit_bytes, floor.total_bytes, peak.total_bytes};
  for (int account = 0; account < kAccountCount; ++account) {
    if (peak.accounts[account] == 0) continue;
    pool.lines.push_back(
        {static_cast<Account>(account), floor.accounts[account], peak.accounts[account]});
  }
  return pool;
}

PlanSummary summarise(const Fitter& fitter, const Outcome& outcome) {
  const Trial& trial = outcome.smallest;
  const Arrangement& arrangement = trial.arrangement;
  const ModelSpec& spec = trial.model->spec();
  const auto host_bytes = [&](TensorUse use) {
    return tensor_bytes(spec, fitter.request().sizing, use, Placement::kHost);
  };
  constexpr auto kWeights = static_cast<size_t>(Account::kWeights);
  PlanSummary summary{
      .fits = outcome.fits,
      .activation_dtype = arrangement.has_fp8_activations ? "fp8" : "bfloat16",
      .kv_cache_dtype = std::string(cache_format_name(arrangement.cache_format)),
      .max_model_len = arrangement.context_tokens,
      .concurrent_longest_requests =
          outcome.fits ? fitter.longest_requests_at_once(outcome.chosen) : 0,
      .floor_bytes = trial.needs.device.total_bytes,
      .weights_bytes = trial.footprint.device[kWeights],
      .host_weights_bytes = trial.footprint.host[kWeights],
      .host_layer_bytes = host_bytes(TensorUse::kLayer) + host_bytes(TensorUse::kHead)};
  if (spec.quantisation) summary.quantization = spec.quantisation->method;
  if (arrangement.precision) summary.quantization = precision_name(*arrangement.precision);
  return summary;
}

// What fitting comes to with each precision of the weights and of the cache. The plan stands for
// its own, since with those given as flags fitting may stop at an earlier step.
std::vector<PlanSummary> list_alternatives(PlanRequest request, const PlanSummary& plan) {
  std::vector<std::string_view> quantizations = {kNoQuantization};
  if (!request.model->spec().quantisation) {
    const bool wants_fp8 = request.options.quantization == precision_name(Precision::kFp8);
    quantizations.push_back(precision_name(wants_fp8 ? Precision::kFp8 : Precision::kInt8));
    quantizations.push_back(precision_name(Precision::kInt4));
  }
  std::vector<CacheFormat> formats = {CacheFormat::kBf16};
  if (suits_fp8_cache(request.model->spec()) ||
      request.options.kv_cache_format == CacheFormat::kFp8) {
    formats.push_back(CacheFormat::kFp8);
  }
  request.options.adapt = true;
  const bool wants_fp8_activations = request.options.has_fp8_activations;
  std::vector<PlanSummary> alternatives;
  for (const std::string_view quantization : quantizations) {
    for (const CacheFormat format : formats) {
      request.options.quantization = quantization;
      request.options.has_fp8_activations =
          wants_fp8_activations &&
          (request.model->spec().quantisation || precision_named(quantization) == Precision::kFp8);
      request.options.kv_cache_format = format;
      const Fitter fitter(request);
      const PlanSummary other = summarise(fitter, Outcome(fitter));
      alternatives.push_back(plan.fits_with_formats_of(other) ? plan : other);
    }
  }
  return alternatives;
}

void count_work(const ModelSpec& spec, const Sizing& sizing, Plan& plan) {
  using enum TensorUse;
  for (const TensorSpec& tensor : spec.tensors) {
    const int64_t parameters = int64_t{tensor.rows()} * tensor.columns;
    if (tensor.use == kLayer) plan.layer_parameters += parameters;
    if (tensor.use == kHead) plan.head_parameters += parameters;
  }
  for (const TensorUse use : {kLayer, kHead, kVector}) {
    plan.bytes_read_per_step += tensor_bytes(spec, sizing, use);
  }
}

void count_cache(const RunnerShape& shape, int64_t room_bytes, Plan& plan) {
  for (const CacheGroup& group : shape.cache_groups) {
    if (!group.holds_states()) plan.kv_bytes_per_token += group.block_bytes() / kBlockTokens;
  }
  if (!plan.fits) return;
  plan.kv_capacity_tokens =
      most_key_value_bytes(shape, room_bytes) / std::max<int64_t>(plan.kv_bytes_per_token, 1);
}

Plan describe(const Fitter& fitter, const Outcome& outcome, const Budget& budget) {
  const PlanRequest& request = fitter.request();
  const DeviceTraits& traits = request.sizing.traits();
  const Surroundings& around = request.around;
  const Needs& floor = outcome.smallest.needs;
  const Needs peak = greatest_needs(outcome.chosen.footprint, budget, traits, around);
  Plan plan{summarise(fitter, outcome)};
  plan.model = request.model_name;
  plan.architecture = request.model->spec().architecture;
  plan.device = pool_plan(traits.name, around.device_limit_bytes, floor.device, peak.device);
  if (!traits.is_host) {
    plan.host = pool_plan("the host", around.host_limit_bytes, floor.host, peak.host);
  }
  plan.max_num_batched_tokens = budget.shape.limits.rows;
  plan.max_num_seqs = budget.shape.limits.segments;
  plan.max_image_tokens = outcome.chosen.footprint.image_tokens;
  count_work(outcome.chosen.model->spec(), request.sizing, plan);
  count_cache(budget.shape, fitter.cache_room_bytes(outcome.chosen), plan);
  explain(fitter, outcome.smallest, plan);
  plan.alternatives = list_alternatives(request, plan);
  return plan;
}

void check_range(std::optional<int> value, std::string_view flag, int lowest, int highest) {
  if (value && (*value < lowest || *value > highest)) {
    fail_input("{} is {}, but it must be from {} to {}", flag, *value, lowest, highest);
  }
}

void check_fp8_activations(const FitOptions& options, const ModelSpec& spec) {
  if (spec.quantisation) return check_fp8_activations_suit(spec, *spec.quantisation);
  if (options.quantization && options.quantization != precision_name(Precision::kFp8)) {
    fail_input(
        "--activation-dtype fp8 needs FP8 weights, but --quantization is {}\n"
        "  leave one of the two out",
        *options.quantization);
  }
}

void check_options(const PlanRequest& request) {
  const FitOptions& options = request.options;
  const ModelSpec& spec = request.model->spec();
  if (options.max_model_len > spec.max_positions) {
    fail_input("--max-model-len is {}, but config.json gives {} only {} positions",
               *options.max_model_len, request.model_name, spec.max_positions);
  }
  check_range(options.max_model_len, "--max-model-len", 1, spec.max_positions);
  check_range(options.max_num_batched_tokens, "--max-num-batched-tokens", 1, 1 << 17);
  check_range(options.max_num_seqs, "--max-num-seqs", 1, 1 << 15);
  if (options.quantization && options.quantization != kNoQuantization) {
    check_quantization_flag(*options.quantization, spec.quantisation);
  }
  if (options.has_fp8_activations) check_fp8_activations(options, spec);
}

PlanRequest with_implied_options(PlanRequest request) {
  if (request.options.has_fp8_activations && !request.model->spec().quantisation) {
    request.options.quantization = precision_name(Precision::kFp8);
  }
  return request;
}

}  // namespace

Fit fit_model(const PlanRequest& request) {
  check_options(request);
  const Fitter fitter(with_implied_options(request));
  const Outcome outcome(fitter);
  const Budget budget = fitter.budget(outcome.chosen);
  return {describe(fitter, outcome, budget), budget, outcome.chosen.model};
}

}  // namespace plimsoll
