#pragma once

#include <string_view>

namespace plimsoll {

enum class EngineState { kLoading, kBusy, kIdle, kPaused, kAsleep, kFailed };

// "loading", "busy", "idle", "paused", "asleep", "failed".
std::string_view engine_state_name(EngineState state);

}  // namespace plimsoll
