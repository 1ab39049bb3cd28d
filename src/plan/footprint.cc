#include "plan/footprint.h"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"
#include "device/dry/dry_device.h"
#include "runner/runner.h"

namespace plimsoll {
namespace {

constexpr int64_t kBoundlessBytes = int64_t{1} << 60;

// A step's page tables, edits and masks are bounded like its rows. Sequences that would pass a
// bound wait for the next step; one longest sequence always fits.
constexpr int64_t kPagesPerSequence = 512;
constexpr int64_t kEditsPerSequence = 512;
constexpr int64_t kSequencesPerMask = 4;
constexpr int64_t kFewestMasks = 32;

BatchLimits batch_limits(const ModelSpec& model, const std::vector<CacheGroup>& groups,
                         int max_model_len, int rows, int sequences) {
  int64_t longest_pages = 0;
  for (const CacheGroup& group : groups) {
    longest_pages +=
        group.most_blocks(std::max(max_model_len, rows), rows) + group.snapshot_pages();
  }
  const int64_t segments = std::min(rows, sequences);
  const int64_t masks = std::min(segments, std::max(segments / kSequencesPerMask, kFewestMasks));
  return {
      .rows = rows,
      .segments = sequences,
      .pages = static_cast<int>(
          std::min(longest_pages * segments, longest_pages + kPagesPerSequence * segments)),
      .edits = static_cast<int>(model.vocabulary_size + kEditsPerSequence * segments),
      .mask_words = static_cast<int>(masks * mask_words(model.vocabulary_size)),
  };
}

RunnerShape unmeasured_shape(const ModelSpec& model, const DeviceTraits& traits,
                             const FitOptions& options, int max_model_len, int rows) {
  RunnerShape shape{
      .logit_rows = std::min(rows, traits.largest_logit_rows),
      .use_graphs = !options.enforce_eager,
      .cache_groups = group_caches(model, options.kv_slab_bytes.value_or(traits.slab_bytes),
                                   options.kv_cache_format.value_or(CacheFormat::kBf16)),
      .scratch_tiers = {{rows, kBoundlessBytes / 2}},
      .stages = model.shard.split.stages,
  };
  const int sequences = options.max_num_seqs.value_or(std::min(traits.default_sequences, rows));
  shape.limits = batch_limits(model, shape.cache_groups, max_model_len, rows, sequences);
  for (CacheGroup& group : shape.cache_groups) {
    group.max_slabs = ceil_div(group.most_blocks(max_model_len, rows), group.blocks_per_slab);
  }
  return shape;
}

// Enough to decode an ordinary photograph of 12 megapixels.
constexpr int64_t kLeastPictureBytes = 48 * kMiB;

// Groups and the store grow with the step, so they too are large only where there is room.
ImageShape image_shape(const ModelSpec& model, const VisionSpec& vision, const DeviceTraits& traits,
                       const FitOptions& options, int image_tokens, int step_rows) {
  constexpr int64_t kStoredSteps = 16;
  constexpr int64_t kMostStoredBytes = 256 * kMiB;
  const TowerShape& tower = vision.tower;
  const ImageLimits limits = vision.processor->limits(options.images);
  const bool is_tiled = limits.piece_tokens < limits.tokens;
  ImageShape shape{
      .tower = tower,
      .has_grid_positions = vision.has_grid_positions,
      .piece_tokens = is_tiled ? limits.piece_tokens : image_tokens,
      .group_tokens = std::min(traits.tower_step_patches / tower.token_patches(), step_rows),
      .step_patches = traits.tower_step_patches};
  const int64_t row_bytes = int64_t{sizeof(Bf16)} * tower.output_count * model.hidden_size;
  shape.store_rows = shape.most_tokens() + static_cast<int>(std::min(kStoredSteps * step_rows,
                                                                     kMostStoredBytes / row_bytes));
  shape.store_bytes = ImageStore::bytes_for(shape, model.hidden_size);
  return shape;
}

std::vector<ScratchTier> rehearse_tower(Runner& runner, int most_tokens) {
  constexpr int kFewestTokens = 64;
  std::vector<ScratchTier> tiers;
  for (int tokens = 0; tokens < most_tokens;) {
    tokens = std::min(std::max(2 * tokens, kFewestTokens), most_tokens);
    tiers.push_back(
        {.bytes = round_up(runner.rehearse_tower(tokens), kMappingBytes), .image_tokens = tokens});
  }
  return tiers;
}

// The tower shares the text's scratch, and has further tiers only where that is too small.
void lay_out_scratch(Footprint& footprint) {
  std::vector<ScratchTier>& tiers = footprint.shape.scratch_tiers;
  tiers = footprint.text_scratch;
  for (const ScratchTier& tower : footprint.tower_scratch) {
    if (tower.bytes > tiers.back().bytes) tiers.push_back({tiers.back().rows, tower.bytes});
    for (ScratchTier& tier : tiers) {
      if (tier.bytes >= tower.bytes) tier.image_tokens = tower.image_tokens;
    }
  }
  bytes_in(footprint.device, Account::kScratch) = tiers.back().bytes;
}

}  // namespace

int64_t total_bytes(const AccountBytes& accounts) {
  return std::accumulate(accounts.begin(), accounts.end(), int64_t{0});
}

Footprint measure_footprint(const Model& model, const Sizing& sizing, const FitOptions& options,
                            int max_model_len, int step_rows, int image_tokens) {
  const DeviceTraits& traits = sizing.traits();
  const std::unique_ptr<Device> device = open_dry_device(sizing);
  const Ledger device_ledger("a dry run", kBoundlessBytes);
  const Ledger host_ledger("a dry run", kBoundlessBytes);
  const Claim device_claim = device_ledger.open_claim();
  const Claim host_claim = host_ledger.open_claim();
  RunnerShape shape = unmeasured_shape(model.spec(), traits, options, max_model_len, step_rows);
  const std::optional<VisionSpec>& vision = model.spec().vision;
  image_tokens = vision ? std::clamp(image_tokens, 1, max_model_len) : 0;
  if (vision && model.spec().shard.is_first_stage()) {
    shape.images = image_shape(model.spec(), *vision, traits, options, image_tokens, step_rows);
  }
  Runner runner(*device, model, shape, {device_claim, host_claim});

  MemoryChange longest_request{.scratch_tiers = 1, .has_image_store = true};
  for (int group = 0; group < static_cast<int>(shape.cache_groups.size()); ++group) {
    for (int slab = 0; slab < shape.cache_groups[group].max_slabs; ++slab) {
      longest_request.map.push_back({group, slab});
    }
  }
  PLIMSOLL_CHECK(!runner.apply(longest_request).was_refused);

  Footprint footprint{max_model_len, shape};
  for (int rows = 0; rows < step_rows;) {
    rows = std::min(std::max(2 * rows, traits.smallest_step_rows), step_rows);
    const int64_t bytes = runner.rehearse(rows, Runner::Layers::kAll);
    footprint.text_scratch.push_back({rows, round_up(bytes, kMappingBytes)});
  }
  if (shape.images) footprint.tower_scratch = rehearse_tower(runner, shape.images->most_tokens());

  footprint.device = device_ledger.report().account_bytes;
  footprint.host = host_ledger.report().account_bytes;
  lay_out_scratch(footprint);
  if (vision) {
    footprint.image_tokens = image_tokens;
    footprint.decoding_bytes = kLeastPictureBytes + image_tokens * vision->processor->token_bytes();
    footprint.named_images_bytes = options.named_images_bytes.value_or(kLeastNamedImagesBytes);
    footprint.may_name_more_images = !options.named_images_bytes;
  }
  return footprint;
}

void raise_text_scratch(Footprint& footprint, std::span<const ScratchTier> other) {
  PLIMSOLL_CHECK(other.size() == footprint.text_scratch.size());
  for (size_t tier = 0; tier < other.size(); ++tier) {
    int64_t& bytes = footprint.text_scratch[tier].bytes;
    bytes = std::max(bytes, other[tier].bytes);
  }
  lay_out_scratch(footprint);
}

int64_t tensor_list_bytes(const ModelSpec& model) {
  constexpr int64_t kSourcesInProgram = 1024;  // more than a dense model has
  constexpr int64_t kDeclaredBytes = 1280;
  constexpr int64_t kStoredBytes = 1280;
  constexpr int64_t kQuantisedParts = 4;  // codes, scales, zeros and group indices
  int64_t sources = 0;
  for (const TensorSpec& tensor : model.tensors) sources += std::ssize(tensor.sources);
  return std::max<int64_t>(sources - kSourcesInProgram, 0) *
         (kDeclaredBytes + kStoredBytes * (model.quantisation ? kQuantisedParts : 1));
}

}  // namespace plimsoll
