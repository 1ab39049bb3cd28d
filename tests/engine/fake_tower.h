#pragma once

#include <map>
#include <span>
#include <vector>

#include "engine/scenario.h"
#include "memory/region.h"

namespace plimsoll::simulation {

// Stands in for the vision tower and the image store. An encoded token is its pixel's address.
class FakeTower {
 public:
  FakeTower(const ImageShape& shape, PageMapper& mapper, const Claim& claim);

  bool is_mapped() const { return region_.mapped_bytes() > 0; }
  bool try_set_mapped(bool is_wanted);
  // Throws unless exactly the rows of images are spliced, each from its own finished token.
  void run(const Step& step, std::span<const Script* const> scripts, int scratch_tokens);

 private:
  void encode(const TowerWork& work, int scratch_tokens);

  const ImageShape shape_;
  Region region_;
  std::vector<const uint8_t*> rows_;
  TowerWork group_;
};

// Stands in for the feeder: only the first few wanted images get pixels, and those take a while.
class FakeDecoder {
 public:
  explicit FakeDecoder(Dice& dice) : dice_(dice), most_images_(dice.between(1, 5)) {}

  void want(std::vector<std::shared_ptr<PromptImage>> images);
  void tick();
  bool is_busy() const;

 private:
  Dice& dice_;
  const size_t most_images_;
  std::vector<std::pair<std::shared_ptr<PromptImage>, int>> ticks_left_;
};

}  // namespace plimsoll::simulation
