#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/engine.h"
#include "engine/seat.h"

namespace plimsoll {

// Several models under one Runtime's limits. Each is fetched and planned at once, as if it had the
// device to itself, and loads when it is first used.
class Roster {
 public:
  struct Entry {
    std::unique_ptr<Engine> engine;
    std::optional<Error> failure;  // instead of it
  };

  // A model that fails is logged, and leaves the others. Throws if none is left, or if it is
  // cancelled.
  Roster(Runtime& runtime, std::vector<EngineOptions> models);

  // In the order of the models.
  std::span<const Entry> entries() const { return entries_; }

 private:
  Turns turns_;
  std::vector<Entry> entries_;
};

}  // namespace plimsoll
