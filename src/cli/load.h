#pragma once

#include <memory>

#include "cli/interrupts.h"
#include "engine/engine.h"

namespace plimsoll {

// Null if a request to stop ended the download or the loading.
inline std::unique_ptr<Engine> load_unless_interrupted(Runtime& runtime, EngineOptions options,
                                                       const Interrupts& interrupts) {
  options.source.is_cancelled = [&interrupts] { return interrupts.pending(); };
  try {
    return std::make_unique<Engine>(runtime, std::move(options));
  } catch (const Error&) {
    if (interrupts.pending()) return nullptr;
    throw;
  }
}

}  // namespace plimsoll
