#pragma once

#include <optional>
#include <string_view>

#include "server/kserve/kserve_routes.h"

namespace plimsoll::kserve {

enum class Action {
  kLive,
  kReady,
  kServer,
  kModelReady,
  kMetadata,
  kConfig,
  kStatistics,
  kInfer,
  kIndex,
  kLoad,
  kUnload,
  kNoSharedMemory,
  kNoTrace,
  kNoLogging,
};

struct Match {
  const KserveRoute* route = nullptr;
  Action action{};
  ModelId model;  // empty where the path names none
};

std::optional<Match> match_path(std::string_view path);

}  // namespace plimsoll::kserve
