#include "engine/fake_tower.h"

#include <algorithm>

namespace plimsoll::simulation {

FakeTower::FakeTower(const ImageShape& shape, PageMapper& mapper, const Claim& claim)
    : shape_(shape),
      region_(mapper, claim, Account::kEncodedImages, shape.store_bytes),
      rows_(shape.store_rows) {}

bool FakeTower::try_set_mapped(bool is_wanted) {
  if (is_wanted) return region_.grow_to(shape_.store_bytes) == MapResult::kMapped;
  region_.unmap_from(0);
  std::ranges::fill(rows_, nullptr);
  group_ = {};
  return true;
}

void FakeTower::encode(const TowerWork& work, int scratch_tokens) {
  if (work.first_block == 0) group_ = {work.pieces, 0, 0};
  if (!is_mapped() || work.first_block != group_.end_block || work.end_block <= work.first_block ||
      work.pieces.size() != group_.pieces.size()) {
    violate("the tower goes on with a group that it does not have");
  }
  group_.end_block = work.end_block;
  int tokens = 0;
  for (const TowerPiece& piece : group_.pieces) {
    if (piece.pixels == nullptr) violate("a piece is encoded without its pixels");
    // Any block may write to the store, but only the last leaves it whole.
    for (int64_t token = 0; token < piece.size.width; ++token) {
      rows_.at(piece.store_row + token) =
          work.end_block == shape_.tower.depth ? piece.pixels + token * kRgbPixelBytes : nullptr;
    }
    tokens += piece.size.width;
  }
  if (tokens > scratch_tokens)
    violate("{} tokens are encoded in scratch for {}", tokens, scratch_tokens);
}

void FakeTower::run(const Step& step, std::span<const Script* const> scripts, int scratch_tokens) {
  if (!step.tower.pieces.empty()) encode(step.tower, scratch_tokens);
  std::vector<const uint8_t*> spliced(step.batch.tokens.size());
  for (const EmbeddingSplice& splice : step.splices) {
    for (int row = 0; row < splice.row_count; ++row) {
      spliced.at(splice.first_row + row) = rows_.at(splice.store_row + row);
      if (spliced[splice.first_row + row] == nullptr) violate("an unfinished token is spliced");
    }
  }
  for (size_t index = 0; index < scripts.size(); ++index) {
    const Segment& segment = step.batch.segments[index];
    for (int row = 0; row < segment.row_count; ++row) {
      const int64_t token = segment.cached_tokens + row;
      const uint8_t* expected = nullptr;
      for (const ScriptImage& image : scripts[index]->images) {
        if (token < image.first_token || token >= image.end_token()) continue;
        expected = image.pixels() + (token - image.first_token) * kRgbPixelBytes;
      }
      if (spliced[segment.first_row + row] != expected) {
        violate("sequence {} sees the wrong image at {}", scripts[index]->id, token);
      }
    }
  }
}

void FakeDecoder::want(std::vector<std::shared_ptr<PromptImage>> images) {
  images.resize(std::min(images.size(), most_images_));
  std::erase_if(ticks_left_, [&](const auto& entry) {
    if (std::erase(images, entry.first) > 0) return false;
    entry.first->pieces = nullptr;
    return true;
  });
  for (const std::shared_ptr<PromptImage>& image : images) {
    ticks_left_.emplace_back(image, dice_.one_in(6) ? dice_.between(1, 20) : 1);
  }
}

void FakeDecoder::tick() {
  for (auto& [image, ticks] : ticks_left_) {
    if (--ticks == 0)
      image->pieces = ScriptImage{0, image->key[0], image->key[1], image->key[2]}.pixels();
  }
}

bool FakeDecoder::is_busy() const {
  return std::ranges::any_of(ticks_left_, [](const auto& entry) { return entry.second > 0; });
}

}  // namespace plimsoll::simulation
