#include "plan/planner.h"

#include <algorithm>

#include "base/byte_size.h"
#include "base/error.h"

namespace plimsoll {
namespace {

constexpr int kShortestFittedContext = 8192;
constexpr int kContextGranule = 1024;
// Where the context is shortened anyway, it leaves room for steps that prefill at a fair speed.
constexpr int kFairStepRows = 512;
constexpr int kFewConcurrentRequests = 4;

class Planner {
 public:
  explicit Planner(const PlanRequest& request)
      : request_(request),
        spec_(request.model.spec()),
        traits_(request.sizing.traits()),
        smallest_rows_(request.options.max_num_batched_tokens.value_or(traits_.smallest_step_rows)),
        largest_rows_(request.options.max_num_batched_tokens.value_or(traits_.default_step_rows)) {}

  Fit fit() const {
    const int context = choose_context();
    const Footprint smallest = footprint(context, smallest_rows_);
    const Footprint chosen = choose_step(smallest);
    Fit fit{.budget = share_out(chosen, traits_, request_.around)};
    if (const std::optional<int64_t> limit_bytes = request_.options.kv_cache_limit_bytes) {
      limit_cache(chosen, *limit_bytes, fit.budget);
    }
    fit.plan = describe(smallest, chosen, fit.budget);
    return fit;
  }

 private:
  Footprint footprint(int context, int rows) const {
    return measure_footprint(request_.model, request_.sizing, request_.options, context, rows);
  }
  Needs needs(const Footprint& footprint) const {
    return least_needs(footprint, traits_, request_.around);
  }
  bool cache_fits(const Footprint& footprint) const {
    return most_cache_bytes(footprint.shape) <=
           request_.options.kv_cache_limit_bytes.value_or(INT64_MAX);
  }
  bool fits(const Footprint& footprint) const {
    return needs(footprint).fit(request_.around) && cache_fits(footprint);
  }
  bool fits(int context, int rows) const { return fits(footprint(context, rows)); }
  int wanted_context() const {
    return request_.options.max_model_len.value_or(spec_.max_positions);
  }

  // A multiple of `granule` below `context`; 0 if none fits.
  int longest_context_below(int context, int rows, int granule) const {
    int low = 0;
    for (int high = (context - 1) / granule; low < high;) {
      const int middle = (low + high + 1) / 2;
      if (fits(middle * granule, rows)) {
        low = middle;
      } else {
        high = middle - 1;
      }
    }
    return low * granule;
  }

  int choose_context() const {
    const int wanted = wanted_context();
    const bool may_shorten = request_.options.adapt && !request_.options.max_model_len;
    if (!may_shorten || wanted <= kShortestFittedContext || fits(wanted, smallest_rows_)) {
      return wanted;
    }
    const int fair_rows = std::clamp(kFairStepRows, smallest_rows_, largest_rows_);
    return std::max(longest_context_below(wanted, fair_rows, kContextGranule),
                    kShortestFittedContext);
  }

  // The largest step that leaves half of the spare room to the cache. A context that was shortened
  // has been given up for a fair step already.
  Footprint choose_step(const Footprint& smallest) const {
    const int64_t floor_bytes = total_bytes(needs(smallest).device.accounts);
    const int64_t spare_bytes = request_.around.device_limit_bytes - floor_bytes;
    const bool was_shortened = smallest.max_model_len < wanted_context();
    for (int rows = largest_rows_; rows > smallest_rows_; rows /= 2) {
      Footprint candidate = footprint(smallest.max_model_len, rows);
      const Needs candidate_needs = needs(candidate);
      const int64_t extra_bytes = total_bytes(candidate_needs.device.accounts) - floor_bytes;
      if (fits(candidate) &&
          (extra_bytes <= spare_bytes / 2 || (was_shortened && rows <= kFairStepRows))) {
        return candidate;
      }
    }
    return smallest;
  }

  Plan describe(const Footprint& smallest, const Footprint& chosen, const Budget& budget) const {
    const Surroundings& around = request_.around;
    const Needs floor = needs(smallest);
    const Needs peak = greatest_needs(chosen, budget, traits_, around);
    Plan plan{
        .model = request_.model_name,
        .architecture = spec_.architecture,
        .fits = fits(smallest),
        .device = pool_plan(traits_.name, around.device_limit_bytes, floor.device, peak.device),
        .weights_bytes = smallest.device[static_cast<size_t>(Account::kWeights)],
        .max_model_len = chosen.max_model_len,
        .max_num_batched_tokens = chosen.shape.limits.rows,
        .max_num_seqs = chosen.shape.limits.segments};
    if (spec_.quantisation) plan.quantization = spec_.quantisation->method;
    if (!traits_.is_host) {
      plan.host = pool_plan("the host", around.host_limit_bytes, floor.host, peak.host);
    }
    count_work(plan);
    count_cache(chosen, budget.shape, plan);
    explain(smallest, plan);
    return plan;
  }

  static PoolPlan pool_plan(std::string name, int64_t limit_bytes, const PoolBytes& floor,
                            const PoolBytes& peak) {
    PoolPlan pool{std::move(name), limit_bytes, floor.total_bytes, peak.total_bytes};
    for (int account = 0; account < kAccountCount; ++account) {
      if (peak.accounts[account] == 0) continue;
      pool.lines.push_back(
          {static_cast<Account>(account), floor.accounts[account], peak.accounts[account]});
    }
    return pool;
  }

  void count_work(Plan& plan) const {
    for (const TensorSpec& tensor : spec_.tensors) {
      const int64_t parameters = int64_t{tensor.rows()} * tensor.columns;
      if (tensor.use == TensorUse::kLayer) plan.layer_parameters += parameters;
      if (tensor.use == TensorUse::kHead) plan.head_parameters += parameters;
      if (tensor.use != TensorUse::kLookup) {
        plan.bytes_read_per_step += parameters * int64_t{sizeof(Bf16)};
      }
    }
  }

  void count_cache(const Footprint& chosen, const RunnerShape& shape, Plan& plan) const {
    for (const CacheGroup& group : shape.cache_groups) {
      if (!group.holds_states()) plan.kv_bytes_per_token += group.block_bytes() / kBlockTokens;
    }
    if (!plan.fits) return;
    const int64_t room_bytes = most_cache_bytes(chosen.shape) + request_.around.device_limit_bytes -
                               total_bytes(needs(chosen).device.accounts);
    plan.kv_capacity_tokens =
        most_key_value_bytes(shape, room_bytes) / std::max<int64_t>(plan.kv_bytes_per_token, 1);
    plan.concurrent_longest_requests = most_requests(shape, plan.max_model_len, room_bytes);
  }

  void explain(const Footprint& smallest, Plan& plan) const {
    if (!plan.fits) {
      plan.refusal = needs(smallest).fit(request_.around) ? cache_refusal(smallest) : refusal(plan);
      return;
    }
    if (!spec_.notice.empty()) plan.decisions.push_back(spec_.notice);
    if (plan.max_num_batched_tokens < largest_rows_) {
      plan.decisions.push_back(fmt::format(
          "Steps take at most {} tokens instead of {}, to leave room for the cache. Answers do not "
          "change.",
          plan.max_num_batched_tokens, largest_rows_));
    }
    if (plan.max_model_len < wanted_context()) {
      plan.decisions.push_back(
          fmt::format("The context is {} tokens instead of the model's {}, which needs {}.",
                      plan.max_model_len, wanted_context(), describe_wanted_needs(plan)));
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

  std::string describe_wanted_needs(const Plan& plan) const {
    const Footprint whole = footprint(wanted_context(), smallest_rows_);
    if (!cache_fits(whole)) {
      return format_byte_size(most_cache_bytes(whole.shape)) + " of --kv-cache-memory-bytes";
    }
    const Needs wanted = needs(whole);
    const bool is_device = wanted.device.total_bytes > plan.device.limit_bytes;
    return fmt::format("{} on {}",
                       format_byte_size((is_device ? wanted.device : wanted.host).total_bytes),
                       is_device ? plan.device.name : "the host");
  }

  // Empty if no shorter context fits either.
  std::string offer_shorter_context(int context) const {
    constexpr int kFineGranule = 256;
    const int shorter = longest_context_below(context, smallest_rows_, kFineGranule);
    return shorter == 0 ? "" : fmt::format(", or pass --max-model-len {}", shorter);
  }

  std::string cache_refusal(const Footprint& smallest) const {
    const int64_t bytes = most_cache_bytes(smallest.shape);
    return fmt::format(
        "{} does not fit in a KV cache of {}\n  with a context of {} tokens the cache needs {}\n"
        "  raise --kv-cache-memory-bytes to {}{}",
        request_.model_name, format_byte_size(request_.options.kv_cache_limit_bytes.value_or(0)),
        smallest.max_model_len, format_byte_size(bytes), bytes,
        offer_shorter_context(smallest.max_model_len));
  }

  std::string refusal(const Plan& plan) const {
    const bool is_device = plan.device.floor_bytes > plan.device.limit_bytes;
    const PoolPlan& pool = is_device ? plan.device : *plan.host;
    std::string parts;
    for (const PlanLine& line : pool.lines) {
      parts += fmt::format("{}{} {}", parts.empty() ? "" : ", ", account_name(line.account),
                           format_byte_size(line.floor_bytes));
    }
    const LimitNote note = is_device ? request_.device_limit() : request_.host_limit();
    std::string remedy =
        note.flag.empty()
            ? fmt::format("free another {}", format_byte_size(pool.floor_bytes - pool.limit_bytes))
            : fmt::format("raise {} to allow {}MiB", note.flag,
                          (pool.floor_bytes + kMiB - 1) / kMiB);
    remedy += offer_shorter_context(plan.max_model_len);
    if (!traits_.is_host) remedy += ", or run on the CPU with --device cpu";
    return fmt::format(
        "{} does not fit on {}\n  with a context of {} tokens it needs {}: {}\n  {}\n  {}",
        plan.model, pool.name, plan.max_model_len, format_byte_size(pool.floor_bytes), parts,
        note.origin, remedy);
  }

  const PlanRequest& request_;
  const ModelSpec& spec_;
  const DeviceTraits& traits_;
  const int smallest_rows_;
  const int largest_rows_;
};

void check_range(std::optional<int> value, std::string_view flag, int lowest, int highest) {
  if (value && (*value < lowest || *value > highest)) {
    fail_input("{} is {}, but it must be from {} to {}", flag, *value, lowest, highest);
  }
}

}  // namespace

Fit fit_model(const PlanRequest& request) {
  const FitOptions& options = request.options;
  const int max_positions = request.model.spec().max_positions;
  if (options.max_model_len > max_positions) {
    fail_input("--max-model-len is {}, but config.json gives {} only {} positions",
               *options.max_model_len, request.model_name, max_positions);
  }
  check_range(options.max_model_len, "--max-model-len", 1, max_positions);
  check_range(options.max_num_batched_tokens, "--max-num-batched-tokens", 1, 1 << 17);
  check_range(options.max_num_seqs, "--max-num-seqs", 1, 1 << 15);
  return Planner(request).fit();
}

}  // namespace plimsoll
