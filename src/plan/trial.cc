#include "plan/trial.h"

#include <algorithm>
#include <span>

#include "base/arithmetic.h"
#include "base/byte_size.h"
#include "base/error.h"
#include "memory/page_mapper.h"

namespace plimsoll {
namespace {

constexpr int64_t kBoundlessBytes = int64_t{1} << 50;

// The leader loads nothing, and the cache that it keeps lists of is in others' memory.
DeviceTraits leader_traits() {
  return {.is_host = false};
}

Surroundings leader_surroundings(const PlanRequest& request) {
  PLIMSOLL_CHECK(request.leader.has_value());
  Surroundings around = *request.leader;
  around.device_limit_bytes = kBoundlessBytes;
  return around;
}

// At most, with its results and without pixels.
int64_t step_bytes(const RunnerShape& shape) {
  constexpr int64_t kRowBytes = sizeof(TokenId) + sizeof(Position) + sizeof(Pick) +
                                sizeof(PickResult) + sizeof(EmbeddingSplice);
  constexpr int64_t kSegmentBytes = 128;
  constexpr int64_t kMemoryChangeBytes = 256 * kKiB;  // slabs to map, and blocks to copy
  const BatchLimits& limits = shape.limits;
  return limits.rows * kRowBytes + limits.segments * kSegmentBytes +
         (limits.pages + limits.mask_words) * int64_t{sizeof(int32_t)} +
         limits.edits * int64_t{sizeof(LogitEdit)} + kMemoryChangeBytes;
}

int64_t slab_list_bytes(const RunnerShape& shape) {
  int64_t bytes = 0;
  for (const CacheGroup& group : shape.cache_groups) {
    bytes += group.max_slabs * group.slab_bookkeeping_bytes();
  }
  return bytes;
}

// A vector or a buffer that grows may have doubled.
int64_t step_copy_bytes(const RunnerShape& shape) {
  return 2 * step_bytes(shape);
}

// The Step and its message. Pixels are sent from where they were decoded.
int64_t steered_step_bytes(const RunnerShape& shape) {
  return 2 * step_copy_bytes(shape);
}

// Beside the Step itself, which the rank's Runner counts.
int64_t received_step_bytes(const RunnerShape& shape) {
  const std::optional<ImageShape>& images = shape.images;
  return step_copy_bytes(shape) +
         (images ? round_up(images->most_tokens() * images->tower.token_pixel_bytes, kMappingBytes)
                 : 0);
}

bool have_same_sizes(const ModelSpec& one, const ModelSpec& other) {
  const auto sizes = [](const TensorSpec& tensor) {
    return std::tuple(tensor.rows(), tensor.columns, tensor.format, tensor.placement);
  };
  return std::ranges::equal(one.tensors, other.tensors, {}, sizes, sizes);
}

// A stage's ranks get the same tiers, so that one count of them means the same to each.
void even_out_scratch(std::span<ProcessTrial> stage) {
  Footprint& first = stage.front().footprint;
  for (const ProcessTrial& rank : stage.subspan(1))
    raise_text_scratch(first, rank.footprint.text_scratch);
  for (ProcessTrial& rank : stage.subspan(1))
    raise_text_scratch(rank.footprint, first.text_scratch);
}

// The first stage's, in which a tier also has what later stages need for it.
RunnerShape scheduler_shape(std::span<const ProcessTrial> ranks) {
  RunnerShape shape = ranks.front().footprint.shape;
  for (const ProcessTrial& rank : ranks) {
    const std::vector<ScratchTier>& own = rank.footprint.shape.scratch_tiers;
    for (size_t tier = 0; tier < shape.scratch_tiers.size(); ++tier) {
      int64_t& bytes = shape.scratch_tiers[tier].bytes;
      bytes = std::max(bytes, own[std::min(tier, own.size() - 1)].bytes);
    }
  }
  return shape;
}

// Takes the requests and their images from the ranks, which get messages instead.
ProcessTrial lead(const PlanRequest& request, std::span<ProcessTrial> ranks) {
  Footprint leader = ranks.front().footprint;
  leader.shape = scheduler_shape(ranks);
  leader.schedulers = request.options.split.replicas;
  leader.device = leader.host = {};
  bytes_in(leader.host, Account::kKvCache) = leader.schedulers * slab_list_bytes(leader.shape);
  bytes_in(leader.host, Account::kStaging) = leader.schedulers * steered_step_bytes(leader.shape);
  for (ProcessTrial& rank : ranks) {
    Footprint& footprint = rank.footprint;
    footprint.schedulers = 0;
    footprint.decoding_bytes = footprint.named_images_bytes = 0;
    footprint.may_name_more_images = false;
    bytes_in(footprint.host, Account::kStaging) += received_step_bytes(footprint.shape);
  }
  return {nullptr, leader, least_needs(leader, leader_traits(), leader_surroundings(request))};
}

void lower_slabs(RunnerShape& shape, const RunnerShape& other) {
  for (size_t index = 0; index < shape.cache_groups.size(); ++index) {
    int& slabs = shape.cache_groups[index].max_slabs;
    slabs = std::min(slabs, other.cache_groups[index].max_slabs);
  }
}

}  // namespace

const ProcessTrial& Trial::fullest() const {
  // By the accounts, since the context's brief peak is the same for all.
  return *std::ranges::max_element(
      ranks, {}, [](const ProcessTrial& rank) { return total_bytes(rank.needs.device.accounts); });
}

const ProcessTrial& Trial::fullest_on_host() const {
  return *std::ranges::max_element(
      ranks, {}, [](const ProcessTrial& rank) { return rank.needs.host.total_bytes; });
}

Trial run_trial(const PlanRequest& request, const Arrangement& arrangement, int step_rows,
                int image_tokens) {
  FitOptions options = request.options;
  options.kv_cache_format = arrangement.cache_format;
  const Split& split = options.split;
  Trial trial{arrangement, std::vector<ProcessTrial>(split.replica_ranks())};
  for (int index = 0; index < split.replica_ranks(); ++index) {
    const Shard shard{split, index};
    ProcessTrial& rank = trial.ranks[index];
    rank.model = with_spec(request.model,
                           arrange(request.model->spec(), arrangement, request.sizing, shard));
    // A stage's first rank is unlike the rest, as it alone adds biases to their sums.
    const bool is_repeat =
        shard.tensor_rank() > 1 &&
        have_same_sizes(rank.model->spec(), trial.ranks[index - 1].model->spec());
    rank.footprint = is_repeat
                         ? trial.ranks[index - 1].footprint
                         : measure_footprint(*rank.model, request.sizing, options,
                                             arrangement.context_tokens, step_rows, image_tokens);
  }
  for (int first = 0; first < split.replica_ranks(); first += split.tensor_ranks) {
    even_out_scratch(std::span(trial.ranks).subspan(first, split.tensor_ranks));
  }
  if (request.leader) trial.leader = lead(request, trial.ranks);
  for (ProcessTrial& rank : trial.ranks) {
    rank.needs = least_needs(rank.footprint, request.sizing.traits(), request.around);
  }
  return trial;
}

bool fits_pools(const PlanRequest& request, const Trial& trial) {
  return std::ranges::all_of(
             trial.ranks,
             [&](const ProcessTrial& rank) { return rank.needs.fit(request.around); }) &&
         (!trial.leader || trial.leader->needs.fit(leader_surroundings(request)));
}

Budgets share_out(const PlanRequest& request, const Trial& trial) {
  Budgets budgets;
  for (const ProcessTrial& rank : trial.ranks) {
    Budget& budget = budgets.ranks.emplace_back(
        share_out(rank.footprint, request.sizing.traits(), request.around));
    if (const std::optional<int64_t> limit_bytes = request.options.kv_cache_limit_bytes) {
      limit_cache(rank.footprint, *limit_bytes, budget);
    }
  }
  if (!trial.leader) return budgets;

  // The lists of slabs are promised whole, so they come first, but take at most half of the room.
  Footprint footprint = trial.leader->footprint;
  const Surroundings around = leader_surroundings(request);
  Surroundings for_lists = around;
  const int64_t least_bytes = total_bytes(trial.leader->needs.host.accounts);
  for_lists.host_limit_bytes = least_bytes + (around.host_limit_bytes - least_bytes) / 2 /
                                                 std::ssize(footprint.shape.cache_groups);
  RunnerShape shape = share_out(footprint, leader_traits(), for_lists).shape;
  for (const Budget& rank : budgets.ranks) lower_slabs(shape, rank.shape);
  for (Budget& rank : budgets.ranks) lower_slabs(rank.shape, shape);

  bytes_in(footprint.host, Account::kKvCache) = footprint.schedulers * slab_list_bytes(shape);
  budgets.leader = share_out(footprint, leader_traits(), around);
  budgets.leader->shape = shape;
  budgets.steering_bytes = slab_list_bytes(shape) + steered_step_bytes(shape);
  return budgets;
}

PoolBytes greatest_leader_needs(const PlanRequest& request, const Trial& trial,
                                const Budgets& budgets) {
  return greatest_needs(trial.front().footprint, budgets.front(), leader_traits(),
                        leader_surroundings(request))
      .host;
}

}  // namespace plimsoll
