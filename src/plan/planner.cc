#include "plan/planner.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "models/activations.h"
#include "models/shard.h"
#include "plan/explanation.h"
#include "plan/fitter.h"
#include "plan/splits.h"
#include "runner/weights.h"

namespace plimsoll {
namespace {

constexpr auto kWeights = static_cast<size_t>(Account::kWeights);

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
  const ModelSpec& spec = fitter.request().model->spec();
  const Sizing& sizing = fitter.request().sizing;
  PlanSummary summary{.fits = outcome.fits,
                      .activation_dtype = arrangement.has_fp8_activations ? "fp8" : "bfloat16",
                      .kv_cache_dtype = std::string(cache_format_name(arrangement.cache_format)),
                      .max_model_len = arrangement.context_tokens,
                      .concurrent_longest_requests =
                          outcome.fits ? fitter.longest_requests_at_once(outcome.chosen) : 0,
                      .floor_bytes = trial.device_bytes(),
                      .weights_bytes = trial.fullest().footprint.device[kWeights]};
  // The CPU's limit holds for the leader too.
  if (trial.leader && sizing.traits().is_host) {
    summary.floor_bytes = std::max(summary.floor_bytes, trial.leader->needs.host.total_bytes);
  }
  for (const ProcessTrial& rank : trial.ranks) {
    const ModelSpec& shard = rank.model->spec();
    summary.host_weights_bytes =
        std::max(summary.host_weights_bytes, rank.footprint.host[kWeights]);
    summary.host_layer_bytes =
        std::max(summary.host_layer_bytes,
                 layer_bytes(shard, sizing, Placement::kHost) +
                     tensor_bytes(shard, sizing, TensorUse::kHead, Placement::kHost));
  }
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
    if (tensor.placement == Placement::kAbsent || tensor.use == kLookup || tensor.use == kTower)
      continue;
    const auto active = [&](int64_t all) {
      return std::llround(static_cast<double>(all) * active_share(spec, tensor));
    };
    plan.bytes_read_per_step += active(sizing.matrix_bytes(matrix_of(tensor)));
    if (tensor.use == kVector) continue;
    (tensor.use == kHead ? plan.head_parameters : plan.layer_parameters) +=
        active(int64_t{tensor.rows()} * tensor.columns);
  }
}

void count_cache(const RunnerShape& shape, int64_t room_bytes, Plan& plan) {
  for (const CacheGroup& group : shape.cache_groups) {
    if (!group.holds_states()) plan.kv_bytes_per_token += group.block_bytes() / kBlockTokens;
  }
  if (!plan.fits) return;
  plan.kv_capacity_tokens = most_key_value_bytes(shape, room_bytes) /
                            std::max<int64_t>(plan.kv_bytes_per_token, 1) * plan.split.replicas;
}

// Replica by replica.
std::vector<RankPlan> describe_ranks(const PlanRequest& request, const Outcome& outcome,
                                     const Budgets& budgets) {
  const DeviceTraits& traits = request.sizing.traits();
  const Surroundings& around = request.around;
  const Split& split = request.options.split;
  std::vector<RankPlan> ranks;
  for (int index = 0; index < split.all_ranks(); ++index) {
    const Shard shard{split, index % split.replica_ranks()};
    const ProcessTrial& least = outcome.smallest.ranks[shard.rank];
    const Needs peak = greatest_needs(outcome.chosen.ranks[shard.rank].footprint,
                                      budgets.ranks[shard.rank], traits, around);
    const LayerRange layers = least.model->spec().own_layers();
    const std::string& name =
        request.rank_devices.empty() ? traits.name : request.rank_devices.at(index);
    ranks.push_back({index / split.replica_ranks(), shard, layers.first, layers.end,
                     least.footprint.device[kWeights],
                     pool_plan(name, around.device_limit_bytes, least.needs.device, peak.device)});
    if (!traits.is_host)
      ranks.back().host =
          pool_plan("the host", around.host_limit_bytes, least.needs.host, peak.host);
  }
  return ranks;
}

void describe_pools(const PlanRequest& request, const Outcome& outcome, const Budgets& budgets,
                    Plan& plan) {
  const Trial& smallest = outcome.smallest;
  std::vector<RankPlan> ranks = describe_ranks(request, outcome, budgets);
  plan.device = ranks[&smallest.fullest() - smallest.ranks.data()].device;
  plan.host = ranks[&smallest.fullest_on_host() - smallest.ranks.data()].host;
  if (!request.leader) return;
  plan.leader = pool_plan("the host, in the leader", request.leader->host_limit_bytes,
                          smallest.front().needs.host,
                          greatest_leader_needs(request, outcome.chosen, budgets));
  // With larger steps another rank may be the fullest.
  for (const RankPlan& rank : ranks)
    plan.device.peak_bytes = std::max(plan.device.peak_bytes, rank.device.peak_bytes);
  if (!plan.host && plan.leader->floor_bytes > plan.device.floor_bytes) plan.device = *plan.leader;
  plan.ranks = std::move(ranks);
}

Plan describe(const Fitter& fitter, const Outcome& outcome, const Budgets& budgets) {
  const PlanRequest& request = fitter.request();
  const RunnerShape& shape = budgets.front().shape;
  Plan plan{summarise(fitter, outcome)};
  plan.model = request.model_name;
  plan.architecture = request.model->spec().architecture;
  plan.split = request.options.split;
  describe_pools(request, outcome, budgets, plan);
  plan.max_num_batched_tokens = shape.limits.rows;
  plan.max_num_seqs = shape.limits.segments;
  plan.max_image_tokens = outcome.chosen.front().footprint.image_tokens;
  count_work(outcome.smallest.fullest().model->spec(), request.sizing, plan);
  count_cache(shape, fitter.cache_room_bytes(outcome.chosen), plan);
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
  PLIMSOLL_CHECK(request.leader || options.split.all_ranks() == 1);
}

// Checks the options and adds those that they imply. The search gets the model's outline.
PlanRequest prepared(PlanRequest request) {
  check_options(request);
  request.around.tensor_list_bytes = tensor_list_bytes(request.model->spec());
  if (request.leader) request.leader->tensor_list_bytes = request.around.tensor_list_bytes;
  request.model = with_spec(request.model, outline_of(request.model->spec()));
  check_split(request.model_name, request.model->spec(), request.options.split);
  if (request.options.has_fp8_activations && !request.model->spec().quantisation) {
    request.options.quantization = precision_name(Precision::kFp8);
  }
  return request;
}

}  // namespace

Fit fit_model(const PlanRequest& request) {
  const Fitter fitter(prepared(request));
  const Outcome outcome(fitter);
  Budgets budgets = share_out(fitter.request(), outcome.chosen);
  Fit fit{.plan = describe(fitter, outcome, budgets),
          .budget = budgets.front(),
          .arrangement = outcome.chosen.arrangement,
          .steering_bytes = budgets.steering_bytes};
  if (request.leader) {
    fit.rank_budgets = std::move(budgets.ranks);
  } else {
    fit.model =
        with_spec(request.model, arrange(request.model->spec(), fit.arrangement, request.sizing));
  }
  return fit;
}

PlanSummary summarise_fit(const PlanRequest& request) {
  const Fitter fitter(prepared(request));
  return summarise(fitter, Outcome(fitter));
}

}  // namespace plimsoll
