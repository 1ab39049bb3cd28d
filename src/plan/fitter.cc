#include "plan/fitter.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/byte_size.h"

namespace plimsoll {
namespace {

constexpr int kShortestFittedContext = 8192;
constexpr int kContextGranule = 1024;
// Where the context is shortened anyway, it leaves room for steps that prefill at a fair speed.
constexpr int kFairStepRows = 512;
// Moving just enough layers would leave nothing for a driver that takes more than its allowance.
constexpr int64_t kHeadroomBytes = 128 * kMiB;
// Images that are held down keep about a megapixel, or this part of a long context.
constexpr int kFairImageTokens = 1280;
constexpr int kContextPerImageToken = 8;
constexpr int64_t kBoundlessBytes = int64_t{1} << 50;

Arrangement wanted_by(const PlanRequest& request) {
  const FitOptions& options = request.options;
  const ModelSpec& spec = request.model->spec();
  return {.context_tokens = options.max_model_len.value_or(spec.max_positions),
          .precision =
              spec.quantisation ? std::nullopt : precision_named(options.quantization.value_or("")),
          .has_fp8_activations = options.has_fp8_activations,
          .cache_format = options.kv_cache_format.value_or(CacheFormat::kBf16),
          .host_layer_bytes =
              request.sizing.traits().is_host ? 0 : options.host_layer_bytes.value_or(0),
          .image_tokens = spec.vision ? spec.vision->processor->limits(options.images).tokens : 0};
}

}  // namespace

Fitter::Fitter(PlanRequest request)
    : request_(std::move(request)),
      traits_(request_.sizing.traits()),
      wanted_(wanted_by(request_)),
      smallest_rows_(request_.options.max_num_batched_tokens.value_or(traits_.smallest_step_rows)),
      largest_rows_(request_.options.max_num_batched_tokens.value_or(traits_.default_step_rows)) {}

std::optional<Arrangement> Fitter::search() const {
  if (fits(wanted_)) return wanted_;
  if (const std::optional<Arrangement> lossless = with_table_placed(wanted_)) {
    return with_tower_moved_for_requests(*lossless);
  }
  const std::vector<Arrangement> steps = lossy_steps();
  for (const Arrangement& step : steps) {
    if (const std::optional<Arrangement> found = with_table_placed(step)) {
      return with_tower_moved_for_requests(undo_needless_steps(*found));
    }
  }
  // Nothing is undone after this, since every earlier step keeps some layers on the device.
  return with_layers_on_host(steps.empty() ? wanted_ : steps.back());
}

Arrangement Fitter::nearest_miss() const {
  const std::vector<Arrangement> steps = lossy_steps();
  Arrangement smallest = steps.empty() ? wanted_ : steps.back();

  PlanRequest device_alone = request_;
  device_alone.around.host_limit_bytes = kBoundlessBytes;
  device_alone.options.kv_cache_limit_bytes.reset();
  device_alone.options.max_model_len = smallest.context_tokens;
  if (const std::optional<Arrangement> found = Fitter(device_alone).search()) return *found;

  smallest.has_table_on_host = may_move_table();
  smallest.has_tower_on_host = may_move_tower();
  if (may_move_layers()) {
    smallest.host_layer_bytes = kBoundlessBytes;
    smallest.has_head_on_host = true;
  }
  return smallest;
}

Trial Fitter::measure(const Arrangement& arrangement, std::optional<int> rows) const {
  const int image_tokens = std::clamp(arrangement.context_tokens / kContextPerImageToken,
                                      arrangement.image_tokens, wanted_.image_tokens);
  return run_trial(request_, arrangement, rows.value_or(smallest_rows_), image_tokens);
}

bool Fitter::fits(const Trial& trial) const {
  return fits_pools(request_, trial) && cache_fits(trial);
}

bool Fitter::cache_fits(const Trial& trial) const {
  return most_cache_bytes(trial.fullest().footprint.shape) <=
         request_.options.kv_cache_limit_bytes.value_or(kBoundlessBytes);
}

// The largest step that leaves half of the spare room to the cache. A context that was shortened
// has been given up for a fair step already, unless layers had to move as well.
Trial Fitter::with_chosen_step(const Trial& smallest) const {
  const Arrangement& arrangement = smallest.arrangement;
  const int64_t floor_bytes = total_bytes(smallest.fullest().needs.device.accounts);
  const int64_t spare_bytes = request_.around.device_limit_bytes - floor_bytes;
  const bool is_owed_a_fair_step = arrangement.context_tokens < wanted_.context_tokens &&
                                   arrangement.host_layer_bytes == wanted_.host_layer_bytes;
  for (int rows = largest_rows_; rows > smallest_rows_; rows /= 2) {
    Trial candidate = measure(arrangement, rows);
    const int64_t extra_bytes =
        total_bytes(candidate.fullest().needs.device.accounts) - floor_bytes;
    if (fits(candidate) &&
        (extra_bytes <= spare_bytes / 2 || (is_owed_a_fair_step && rows <= kFairStepRows))) {
      return candidate;
    }
  }
  return smallest;
}

int64_t Fitter::cache_room_bytes(const Trial& trial) const {
  return most_cache_bytes(trial.fullest().footprint.shape) + request_.around.device_limit_bytes -
         total_bytes(trial.fullest().needs.device.accounts);
}

int Fitter::longest_requests_at_once(const Trial& trial) const {
  return request_.options.split.replicas * most_requests(share_out(request_, trial).front().shape,
                                                         trial.arrangement.context_tokens,
                                                         cache_room_bytes(trial));
}

int Fitter::longest_context_below(Arrangement arrangement, int granule,
                                  std::optional<int> rows) const {
  int low = 0;
  for (int high = (arrangement.context_tokens - 1) / granule; low < high;) {
    const int middle = (low + high + 1) / 2;
    arrangement.context_tokens = middle * granule;
    if (fits(measure(arrangement, rows))) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return low * granule;
}

bool Fitter::may_move_table() const {
  return request_.options.adapt && !traits_.is_host &&
         tensor_bytes(request_.model->spec(), request_.sizing, TensorUse::kLookup) > 0;
}

bool Fitter::may_move_tower() const {
  return request_.options.adapt && !traits_.is_host && request_.model->spec().vision;
}

// Tiles are all alike, so only the host would gain from fewer of them.
bool Fitter::may_shrink_images() const {
  const std::optional<VisionSpec>& vision = request_.model->spec().vision;
  const ImageOptions& images = request_.options.images;
  return vision && !images.max_pixels && !images.longest_edge &&
         std::min(vision->processor->limits(images).piece_tokens, wanted_.context_tokens) >
             kFairImageTokens;
}

int Fitter::requests_with(const Arrangement& arrangement) const {
  return longest_requests_at_once(with_chosen_step(measure(arrangement)));
}

bool Fitter::may_move_layers() const {
  return request_.options.adapt && !traits_.is_host && !request_.options.host_layer_bytes;
}

// Each includes those before it.
std::vector<Arrangement> Fitter::lossy_steps() const {
  const FitOptions& options = request_.options;
  if (!options.adapt) return {};
  const bool may_quantise = !options.quantization && !request_.model->spec().quantisation;
  std::vector<Arrangement> steps;
  const auto next = [&]() -> Arrangement& {
    return steps.emplace_back(Arrangement(steps.empty() ? wanted_ : steps.back()));
  };
  if (may_shrink_images()) next().image_tokens = kFairImageTokens;
  if (!options.max_model_len && wanted_.context_tokens > kShortestFittedContext) {
    next().context_tokens = kShortestFittedContext;
  }
  if (may_quantise) next().precision = Precision::kInt8;
  if (!options.kv_cache_format && suits_fp8_cache(request_.model->spec())) {
    next().cache_format = CacheFormat::kFp8;
  }
  if (may_quantise) next().precision = Precision::kInt4;
  return steps;
}

// On the host, if the host's limit allows it, and the vision tower with it if that is not enough.
// Nothing if the arrangement fits in none of these ways.
std::optional<Arrangement> Fitter::with_table_placed(Arrangement arrangement) const {
  for (const bool moves_table : {true, false}) {
    for (const bool moves_tower : {false, true}) {
      if ((moves_table && !may_move_table()) || (moves_tower && !may_move_tower())) continue;
      arrangement.has_table_on_host = moves_table;
      arrangement.has_tower_on_host = moves_tower;
      if (fits(arrangement)) return arrangement;
    }
  }
  return std::nullopt;
}

Arrangement Fitter::with_tower_moved_for_requests(const Arrangement& arrangement) const {
  if (!may_move_tower() || arrangement.has_tower_on_host) return arrangement;
  Arrangement moved = arrangement;
  moved.has_tower_on_host = true;
  const int requests = requests_with(arrangement);
  return requests < kFewConcurrentRequests && fits(moved) && requests_with(moved) > requests
             ? moved
             : arrangement;
}

// Whether it fits, and does not crowd out requests that `before` has room for.
bool Fitter::is_affordable(const Arrangement& after, const Arrangement& before) const {
  return fits(after) &&
         requests_with(after) >= std::min(kFewConcurrentRequests, requests_with(before));
}

// The step that lost most has the first call on the room that is left.
Arrangement Fitter::undo_needless_steps(Arrangement arrangement) const {
  const auto undo = [&]<typename Field>(Field Arrangement::* field) {
    Arrangement undone = arrangement;
    undone.*field = wanted_.*field;
    if (undone != arrangement) arrangement = with_table_placed(undone).value_or(arrangement);
  };
  undo(&Arrangement::cache_format);
  undo(&Arrangement::precision);
  undo(&Arrangement::context_tokens);
  if (arrangement.image_tokens < wanted_.image_tokens &&
      arrangement.context_tokens == wanted_.context_tokens) {
    Arrangement larger = arrangement;
    larger.image_tokens = wanted_.image_tokens;
    if (is_affordable(larger, arrangement)) arrangement = larger;
  }
  if (arrangement.context_tokens < wanted_.context_tokens) {
    const int fair_rows = std::clamp(kFairStepRows, smallest_rows_, largest_rows_);
    Arrangement whole = arrangement;
    whole.context_tokens = wanted_.context_tokens;
    arrangement.context_tokens = std::max(longest_context_below(whole, kContextGranule, fair_rows),
                                          arrangement.context_tokens);
  }
  if (!arrangement.has_table_on_host) return arrangement;

  // On the host the table costs nothing, so it does not come back to crowd out requests.
  Arrangement undone = arrangement;
  undone.has_table_on_host = false;
  return is_affordable(undone, arrangement) ? undone : arrangement;
}

std::optional<Arrangement> Fitter::with_layers_on_host(Arrangement arrangement) const {
  if (!may_move_layers()) return std::nullopt;
  const int64_t limit_bytes = request_.around.device_limit_bytes;
  // The tower first, as text never reads it; then the table, which a step only indexes.
  constexpr std::pair<bool, bool> kPlacings[] = {
      {true, true}, {true, false}, {false, true}, {false, false}};
  for (const bool moves_head : {false, true}) {
    for (const auto& [moves_tower, moves_table] : kPlacings) {
      if ((moves_table && !may_move_table()) || (moves_tower && !may_move_tower())) continue;
      arrangement.has_head_on_host = moves_head;
      arrangement.has_table_on_host = moves_table;
      arrangement.has_tower_on_host = moves_tower;
      arrangement.host_layer_bytes = kBoundlessBytes;
      const Trial emptiest = measure(arrangement);
      if (emptiest.device_bytes() > limit_bytes || !cache_fits(emptiest)) continue;
      arrangement.host_layer_bytes = 0;
      for (const ProcessTrial& rank : emptiest.ranks) {
        arrangement.host_layer_bytes = std::max(arrangement.host_layer_bytes,
                                                layer_bytes(rank.model->spec(), request_.sizing));
      }
      for (const int64_t device_bytes : {limit_bytes - kHeadroomBytes, limit_bytes}) {
        const Arrangement fewest = with_fewest_host_layers(arrangement, device_bytes);
        if (fits(fewest)) return fewest;
      }
    }
  }
  return std::nullopt;
}

// No more than the arrangement has, which is the answer too if nothing comes down to so few bytes.
Arrangement Fitter::with_fewest_host_layers(Arrangement arrangement, int64_t device_bytes) const {
  int64_t high = ceil_div(arrangement.host_layer_bytes, kMappingBytes);
  for (int64_t low = 0; low < high;) {
    const int64_t middle = (low + high) / 2;
    arrangement.host_layer_bytes = middle * kMappingBytes;
    if (measure(arrangement).device_bytes() <= device_bytes) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  arrangement.host_layer_bytes = high * kMappingBytes;
  return arrangement;
}

}  // namespace plimsoll
