#include "plan/budget.h"

#include <algorithm>
#include <limits>

#include "base/arithmetic.h"
#include "base/byte_size.h"
#include "runner/weight_loader.h"

namespace plimsoll {
namespace {

int64_t usual_request_bytes(bool has_tower) {
  return (has_tower ? 32 : 16) * kMiB;
}

// Enough for one longest request with its log-probabilities, or for dozens of ordinary ones; with a
// tower, also for a photograph of 12 megapixels in a data URL.
int64_t least_request_bytes(const Footprint& footprint) {
  if (footprint.schedulers == 0) return 0;
  return usual_request_bytes(footprint.image_tokens > 0) + footprint.max_model_len * kKiB;
}

// Kept apart from that, so that new requests cannot take what running ones will grow into.
int64_t reply_growth_bytes(const Footprint& footprint) {
  return int64_t{footprint.max_model_len} * 256 * footprint.schedulers;
}

int64_t bookkeeping_bytes(const Footprint& footprint, const CacheGroup& group) {
  return group.slab_bookkeeping_bytes() * std::max(footprint.schedulers, 1);
}

constexpr int64_t kMostRequestBytes = 4 * kGiB;
// Of the host's spare room, this part is promised to requests, so a full cache never refuses them.
constexpr int64_t kSpareDivisorForRequests = 8;
// Where memory allows, there is a snapshot for each sequence, or so many if that is more.
constexpr int64_t kFewestSnapshots = 16;

// Those parts of the host's spare room go to images, up to these sizes.
constexpr int64_t kSpareDivisorForDecoding = 6;
constexpr int64_t kMostDecodingBytes = 2 * kGiB;
constexpr int64_t kSpareDivisorForNamedImages = 16;
constexpr int64_t kMostNamedImagesBytes = kGiB;

Needs needs_of(const AccountBytes& on_device, const AccountBytes& on_host, int64_t request_bytes,
               const DeviceTraits& traits, const Surroundings& around) {
  AccountBytes device = on_device;
  AccountBytes host = on_host;
  bytes_in(device, Account::kContext) = around.context_bytes;
  bytes_in(device, Account::kCollectives) = around.collectives_bytes;
  const int64_t program_bytes = around.program_bytes + around.tensor_list_bytes;
  bytes_in(host, Account::kProgram) = program_bytes;
  bytes_in(host, Account::kTokenizer) = around.tokenizer_bytes;
  bytes_in(host, Account::kRequests) = request_bytes;
  // Not only at the start: waking reads the weights again, while requests wait.
  bytes_in(host, Account::kStaging) += loader_staging_bytes(traits);
  if (traits.is_host) std::ranges::transform(host, device, host.begin(), std::plus());

  const PoolBytes host_pool{
      host, std::max(total_bytes(host), program_bytes + around.tokenizer_loading_bytes)};
  if (traits.is_host) return {host_pool, host_pool};
  return {{device, std::max(total_bytes(device), traits.context_opening_bytes)}, host_pool};
}

}  // namespace

int64_t asleep_request_bytes(const ModelSpec& model) {
  return usual_request_bytes(model.vision.has_value());
}

int64_t asleep_bytes_bound(const ModelSpec& model, const FitOptions& options) {
  return asleep_request_bytes(model) + tensor_list_bytes(model) +
         (model.vision ? options.named_images_bytes.value_or(kLeastNamedImagesBytes) : 0);
}

Needs least_needs(const Footprint& footprint, const DeviceTraits& traits,
                  const Surroundings& around) {
  AccountBytes host = footprint.host;
  bytes_in(host, Account::kImages) =
      footprint.schedulers * footprint.decoding_bytes + footprint.named_images_bytes;
  return needs_of(footprint.device, host,
                  least_request_bytes(footprint) + reply_growth_bytes(footprint), traits, around);
}

Budget share_out(const Footprint& footprint, const DeviceTraits& traits,
                 const Surroundings& around) {
  const Needs least = least_needs(footprint, traits, around);
  const auto spare_of = [](int64_t limit_bytes, const PoolBytes& pool) {
    return std::max<int64_t>(limit_bytes - total_bytes(pool.accounts), 0);
  };
  int64_t host_spare_bytes = spare_of(around.host_limit_bytes, least.host);
  const auto promisable = [&](int64_t bytes) {
    return around.spare_share < 1
               ? static_cast<int64_t>(static_cast<double>(bytes) * around.spare_share)
               : bytes;
  };
  const auto take_spare = [&](bool is_wanted, int64_t divisor, int64_t most_bytes) {
    const int64_t bytes =
        is_wanted ? std::min(promisable(host_spare_bytes) / divisor, most_bytes) : 0;
    host_spare_bytes -= bytes;
    return bytes;
  };
  const int64_t schedulers = std::max(footprint.schedulers, 1);
  const int64_t decoding_bytes =
      footprint.decoding_bytes + take_spare(footprint.decoding_bytes > 0, kSpareDivisorForDecoding,
                                            schedulers * kMostDecodingBytes) /
                                     schedulers;
  const int64_t named_images_bytes =
      footprint.named_images_bytes +
      take_spare(footprint.may_name_more_images && around.spare_share == 1,
                 kSpareDivisorForNamedImages, kMostNamedImagesBytes);
  const int64_t least_bytes = least_request_bytes(footprint);
  const int64_t request_spare_bytes =
      footprint.schedulers == 0
          ? 0
          : std::min(host_spare_bytes, std::max<int64_t>(kMostRequestBytes - least_bytes, 0));
  const int64_t promised_bytes = promisable(request_spare_bytes) / kSpareDivisorForRequests;
  Budget budget{.shape = footprint.shape,
                .device_floor_bytes = total_bytes(footprint.device),
                .host_floor_bytes = total_bytes(footprint.host) + around.tokenizer_bytes +
                                    around.tensor_list_bytes + loader_staging_bytes(traits) +
                                    reply_growth_bytes(footprint),
                .pinned_bytes = footprint.host[static_cast<size_t>(Account::kWeights)],
                .request_floor_bytes = least_bytes + promised_bytes,
                .request_cap_bytes = least_bytes + request_spare_bytes,
                .decoding_bytes = decoding_bytes,
                .named_images_bytes = named_images_bytes};

  // Each group may have all the spare room; the ledger holds them to it together.
  const BatchLimits& limits = budget.shape.limits;
  for (CacheGroup& group : budget.shape.cache_groups) {
    const int64_t host_bytes_per_slab =
        bookkeeping_bytes(footprint, group) + (traits.is_host ? group.slab_bytes : 0);
    const int64_t more_slabs =
        std::min((host_spare_bytes - promised_bytes) / host_bytes_per_slab,
                 spare_of(around.device_limit_bytes, least.device) / group.slab_bytes);
    const int64_t live_blocks =
        int64_t{limits.segments} * group.most_blocks(footprint.max_model_len, limits.rows);
    const int64_t snapshots = group.holds_states() ? std::max(live_blocks, kFewestSnapshots) : 0;
    const int64_t usable_slabs = ceil_div(live_blocks + snapshots, group.blocks_per_slab);
    // Kernels number the keys and values of each head and token with 32 bits.
    const int page_rows =
        kBlockTokens * (group.holds_states() ? 1 : 2 * group.cache.shape.kv_heads);
    const int64_t addressable_slabs =
        std::numeric_limits<int32_t>::max() / page_rows / group.slab_stride_pages;
    group.max_slabs = static_cast<int>(std::max<int64_t>(
        group.max_slabs,
        std::min({group.max_slabs + more_slabs, usable_slabs, addressable_slabs})));
  }
  return budget;
}

int64_t most_cache_bytes(const RunnerShape& shape) {
  int64_t bytes = 0;
  for (const CacheGroup& group : shape.cache_groups) bytes += group.max_slabs * group.slab_bytes;
  return bytes;
}

int64_t most_key_value_bytes(const RunnerShape& shape, int64_t room_bytes) {
  for (const CacheGroup& group : shape.cache_groups) {
    if (group.holds_states()) room_bytes -= group.slab_bytes;
  }
  int64_t bytes = 0;
  for (const CacheGroup& group : shape.cache_groups) {
    if (group.holds_states()) continue;
    const int64_t slabs = std::min<int64_t>(group.max_slabs, room_bytes / group.slab_bytes);
    room_bytes -= slabs * group.slab_bytes;
    bytes += slabs * group.blocks_per_slab * group.block_bytes();
  }
  return bytes;
}

int most_requests(const RunnerShape& shape, int tokens, int64_t room_bytes) {
  const auto holds = [&](int64_t requests) {
    int64_t bytes = 0;
    for (const CacheGroup& group : shape.cache_groups) {
      const int64_t slabs =
          ceil_div(requests * group.most_blocks(tokens, shape.limits.rows), group.blocks_per_slab);
      if (slabs > group.max_slabs) return false;
      bytes += slabs * group.slab_bytes;
    }
    return bytes <= room_bytes;
  };
  int requests = 1;
  while (requests < shape.limits.segments && holds(requests + 1)) ++requests;
  return requests;
}

void limit_cache(const Footprint& footprint, int64_t limit_bytes, Budget& budget) {
  // No account holds the groups to this limit together, so each gets its share of it.
  const int64_t least_bytes = most_cache_bytes(footprint.shape);
  for (size_t index = 0; index < budget.shape.cache_groups.size(); ++index) {
    const int64_t least_slabs = footprint.shape.cache_groups[index].max_slabs;
    const int64_t share_slabs = limit_bytes / least_bytes * least_slabs +
                                limit_bytes % least_bytes * least_slabs / least_bytes;
    int& slabs = budget.shape.cache_groups[index].max_slabs;
    slabs = static_cast<int>(std::clamp<int64_t>(share_slabs, least_slabs, slabs));
  }
}

Needs greatest_needs(const Footprint& footprint, const Budget& budget, const DeviceTraits& traits,
                     const Surroundings& around) {
  AccountBytes device = footprint.device;
  AccountBytes host = footprint.host;
  AccountBytes most{};
  bytes_in(host, Account::kKvCache) = 0;
  for (const CacheGroup& group : budget.shape.cache_groups) {
    bytes_in(most, group.account()) += group.max_slabs * group.slab_bytes;
    bytes_in(host, Account::kKvCache) += group.max_slabs * bookkeeping_bytes(footprint, group);
  }
  const Needs least = least_needs(footprint, traits, around);
  const int64_t spare_bytes =
      std::max<int64_t>(around.device_limit_bytes - total_bytes(least.device.accounts), 0);
  for (const Account account : {Account::kKvCache, Account::kRecurrentState}) {
    int64_t& bytes = bytes_in(device, account);
    bytes = std::min(bytes_in(most, account), bytes + spare_bytes);
  }
  bytes_in(host, Account::kImages) =
      footprint.schedulers * budget.decoding_bytes + budget.named_images_bytes;

  // The caches and the requests compete, so their peaks need not come together.
  Needs needs = needs_of(device, host, budget.request_cap_bytes + reply_growth_bytes(footprint),
                         traits, around);
  needs.device.total_bytes = std::min(
      needs.device.total_bytes, std::max(around.device_limit_bytes, least.device.total_bytes));
  needs.host.total_bytes =
      std::min(needs.host.total_bytes, std::max(around.host_limit_bytes, least.host.total_bytes));
  return needs;
}

}  // namespace plimsoll
