#pragma once

#include <atomic>
#include <memory>

#include "cli/interrupts.h"
#include "engine/engine.h"

namespace plimsoll {

// Null if a request to stop ended the download or the loading.
inline std::unique_ptr<Engine> load_unless_interrupted(Runtime& runtime, EngineOptions options,
                                                       const Interrupts& interrupts) {
  // Waking loads again, and must succeed for the open requests of a server that is draining.
  const auto is_starting = std::make_shared<std::atomic<bool>>(true);
  options.source.is_cancelled = [=, &interrupts] { return *is_starting && interrupts.pending(); };
  try {
    auto engine = std::make_unique<Engine>(runtime, std::move(options));
    *is_starting = false;
    return engine;
  } catch (const Error&) {
    if (interrupts.pending()) return nullptr;
    throw;
  }
}

}  // namespace plimsoll
