#pragma once

#include <thread>

#include "engine/engine.h"

namespace plimsoll {

// Logs the engine's throughput every ten seconds, unless nothing has happened in them.
class StatsLog {
 public:
  StatsLog(const Runtime& runtime, const Engine& engine);

 private:
  std::jthread thread_;
};

}  // namespace plimsoll
