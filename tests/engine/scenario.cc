#include "engine/scenario.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "device/sampling_math.h"
#include "memory/page_mapper.h"

namespace plimsoll::simulation {
namespace {

// Pages are huge, so that a slab has only a few blocks, and slabs come and go all the time.
LayerCache roll_cache(Dice& dice) {
  LayerCache cache{.shape = {.heads = 1, .kv_heads = 1, .head_size = 4096 * dice.between(1, 6)}};
  const int kind = dice.between(0, 7);
  if (kind <= 1) {
    cache.kind = CacheKind::kState;
    cache.state = {1, dice.between(1, 12), 256, 256};
  } else if (kind <= 4) {
    cache.kind = CacheKind::kWindowed;
    cache.shape.window_tokens = dice.between(1, 70);
  }
  return cache;
}

std::vector<ScratchTier> roll_tiers(Dice& dice) {
  std::vector<ScratchTier> tiers = {{dice.between(1, 24), kMappingBytes}};
  for (int more = dice.between(0, 3); more > 0; --more) {
    tiers.push_back(
        {2 * tiers.back().rows, tiers.back().bytes + dice.between(0, 3) * kMappingBytes});
  }
  return tiers;
}

void roll_prompt(Dice& dice, int max_model_len, const std::vector<const Script*>& earlier,
                 Script& script) {
  const int length = dice.between(1, dice.one_in(2) ? max_model_len : max_model_len / 4);
  if (!earlier.empty() && !dice.one_in(3)) {
    const auto count = static_cast<int>(earlier.size());
    const Script& model = *earlier[dice.between(std::max(count - 8, 0), count - 1)];
    script.prompt = model.tokens;
    script.prompt.resize(std::min<size_t>(length, model.tokens.size()));
    script.key_extras = model.key_extras;
    script.images = model.images;
    std::erase_if(script.images,
                  [&](const ScriptImage& image) { return image.end_token() > length; });
  }
  while (std::ssize(script.prompt) < length) {
    script.prompt.push_back(dice.between(0, kVocabularySize - 1));
  }
  if (dice.one_in(3)) script.opening_tokens = dice.between(0, length);
  if (dice.one_in(5)) {
    script.key_extras = {
        {dice.one_in(2) ? 0 : dice.between(0, length - 1), dice.one_in(2) ? "a" : "b"}};
  }
}

// There are few kinds, so that some are met again.
void roll_images(Dice& dice, const ImageShape& shape, Script& script) {
  while (!dice.one_in(3)) {
    const ScriptImage image{
        .first_token =
            (script.images.empty() ? 0 : script.images.back().end_token()) + dice.between(0, 20),
        .content = static_cast<uint8_t>(dice.between(1, 3)),
        .piece_count = dice.one_in(3) ? 3 : 1,
        .piece_tokens = ceil_div(shape.piece_tokens, dice.between(1, 3))};
    if (image.end_token() > std::ssize(script.prompt)) return;
    script.images.push_back(image);
  }
}

void roll_tower(Dice& dice, RunnerShape& shape) {
  ImageShape& images = shape.images.emplace(
      ImageShape{.tower = {.width = 64, .depth = dice.between(1, 5), .patch_size = 1},
                 .piece_tokens = dice.between(1, 40),
                 .group_tokens = dice.between(1, 60),
                 .step_patches = dice.between(1, 80),
                 .store_bytes = dice.between(1, 4) * kMappingBytes});
  images.store_rows = images.most_tokens() + (dice.one_in(2) ? 0 : dice.between(1, 150));
  std::vector<ScratchTier>& tiers = shape.scratch_tiers;
  if (dice.one_in(2))
    tiers.push_back({tiers.back().rows, tiers.back().bytes + dice.between(1, 4) * kMappingBytes});
  int tokens = images.most_tokens();
  for (auto tier = tiers.rbegin(); tier != tiers.rend(); ++tier, tokens /= 2)
    tier->image_tokens = tokens;
}

void roll_sampling(Dice& dice, Script& script) {
  if (dice.one_in(3)) script.changing_masks = dice.one_in(3) ? dice.between(0, 3) : 1000;
  if (dice.one_in(5)) script.sampling.repetition_penalty = 2;
  if (dice.one_in(5)) script.sampling.frequency_penalty = 1;
  while (dice.one_in(4)) script.biases.emplace_back(dice.between(0, kVocabularySize - 1), 0.5F);
  if (dice.one_in(4)) {
    script.min_output_tokens = dice.between(0, script.max_output_tokens);
    script.barred = {dice.between(0, kVocabularySize - 1), dice.between(0, kVocabularySize - 1)};
  }
}

}  // namespace

int Dice::between(int lowest, int highest) {
  state_ += kGoldenGamma;
  return lowest + static_cast<int>(mix_bits(state_) % static_cast<uint64_t>(highest - lowest + 1));
}

Scenario roll_scenario(Dice& dice) {
  Scenario scenario{.max_model_len = dice.between(20, 200),
                    .steps_in_flight = dice.between(1, 2),
                    .shares_prefixes = !dice.one_in(4),
                    .spacing = {.least_tokens = dice.between(1, 32),
                                .template_tail_tokens = dice.between(0, 8),
                                .prompt_tokens = dice.between(1, 80),
                                .reply_tokens = dice.between(1, 40)}};
  ModelSpec model;
  for (int kinds = dice.between(1, 3); kinds > 0; --kinds) model.caches.push_back(roll_cache(dice));
  if (dice.one_in(3)) model.caches.push_back(model.caches.front());

  RunnerShape& shape = scenario.shape;
  shape.cache_groups = group_caches(model, dice.between(1, 3) * kMappingBytes);
  if (dice.one_in(4)) shape.stages = dice.between(2, 4);
  scenario.steps_in_flight += shape.stages - 1;
  shape.scratch_tiers = roll_tiers(dice);
  if (dice.one_in(3)) roll_tower(dice, shape);
  shape.limits = {.rows = shape.scratch_tiers.back().rows,
                  .segments = dice.between(1, 12),
                  .edits = kVocabularySize * dice.between(1, 4),
                  .mask_words = static_cast<int>(Mask().size()) * dice.between(1, 4)};
  scenario.floor_bytes =
      shape.scratch_tiers.back().bytes + (shape.images ? shape.images->store_bytes : 0);
  for (CacheGroup& group : shape.cache_groups) {
    const int blocks = group.most_blocks(scenario.max_model_len, shape.limits.rows);
    const int slabs = ceil_div(blocks, group.blocks_per_slab);
    group.max_slabs = slabs * dice.between(1, 6);
    shape.limits.pages += blocks + group.snapshot_pages();
    scenario.floor_bytes += slabs * group.slab_bytes;
  }
  shape.limits.pages *= dice.between(1, 5);
  return scenario;
}

std::vector<Script> roll_request(Dice& dice, const Scenario& scenario,
                                 const std::vector<const Script*>& earlier) {
  const int max_model_len = scenario.max_model_len;
  Script first{.id = std::ssize(earlier)};
  roll_prompt(dice, max_model_len, earlier, first);
  if (scenario.shape.images) roll_images(dice, *scenario.shape.images, first);
  const int room = max_model_len - static_cast<int>(first.prompt.size());
  if (!dice.one_in(10))
    first.max_output_tokens = dice.one_in(4) ? room : dice.between(0, std::min(room, 30));
  roll_sampling(dice, first);

  std::vector<Script> choices(dice.one_in(5) ? dice.between(2, 4) : 1, first);
  for (int index = 0; index < std::ssize(choices); ++index) {
    Script& choice = choices[index];
    choice.id += index;
    if (index > 0) choice.leader = first.id;
    choice.scores_prompt = index == 0 && dice.one_in(5);
    choice.sampling.seed = dice.between(0, 2);  // few, so that some replies are equal too
    if (dice.one_in(3)) choice.stop_after_tokens = dice.between(0, choice.max_output_tokens);
    choice.run_alone();
  }
  return choices;
}

}  // namespace plimsoll::simulation
