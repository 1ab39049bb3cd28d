#pragma once

#include <atomic>
#include <memory>

#include "base/log.h"
#include "cli/interrupts.h"
#include "engine/engine.h"

namespace plimsoll {

// Gives what `load` makes from the options, or null if a request to stop ended the download or the
// loading.
template <typename Load>
auto unless_interrupted(EngineOptions options, const Interrupts& interrupts, const Load& load)
    -> decltype(load(options)) {
  // Waking loads again, and must succeed for the open requests of a server that is draining.
  const auto is_starting = std::make_shared<std::atomic<bool>>(true);
  options.source.is_cancelled = [=, &interrupts] { return *is_starting && interrupts.pending(); };
  try {
    auto loaded = load(options);
    *is_starting = false;
    return loaded;
  } catch (const Error& error) {
    if (!interrupts.pending()) throw;
    log_info("{}", error.what());
    return nullptr;
  }
}

inline std::unique_ptr<Engine> load_unless_interrupted(Runtime& runtime, EngineOptions options,
                                                       const Interrupts& interrupts) {
  return unless_interrupted(std::move(options), interrupts, [&](const EngineOptions& given) {
    return std::make_unique<Engine>(runtime, given);
  });
}

}  // namespace plimsoll
