#include "server/kserve/route_table.h"

#include <algorithm>
#include <array>

#include "base/ascii.h"

namespace plimsoll {
namespace kserve {
namespace {

struct Entry {
  KserveRoute route;
  Action action;
};

// "{model}" under /v2/models may be followed by "/versions/N". "{...}" stands for all the rest.
constexpr auto kEntries = std::to_array<Entry>({
    {{"/v2/models/{model}/infer", "POST", false, true}, Action::kInfer},
    {{"/v2/health/live", "GET", true}, Action::kLive},
    {{"/v2/health/ready", "GET", true}, Action::kReady},
    {{"/v2", "GET"}, Action::kServer},
    {{"/v2/models/stats", "GET", true}, Action::kStatistics},
    {{"/v2/models/{model}", "GET"}, Action::kMetadata},
    {{"/v2/models/{model}/ready", "GET", true}, Action::kModelReady},
    {{"/v2/models/{model}/config", "GET"}, Action::kConfig},
    {{"/v2/models/{model}/stats", "GET", true}, Action::kStatistics},
    {{"/v2/repository/index", "POST"}, Action::kIndex},
    {{"/v2/repository/models/{model}/load", "POST", false, true, true}, Action::kLoad},
    {{"/v2/repository/models/{model}/unload", "POST", false, true, true}, Action::kUnload},
    {{"/v2/systemsharedmemory/{...}"}, Action::kNoSharedMemory},
    {{"/v2/cudasharedmemory/{...}"}, Action::kNoSharedMemory},
    {{"/v2/trace/setting"}, Action::kNoTrace},
    {{"/v2/models/{model}/trace/setting"}, Action::kNoTrace},
    {{"/v2/logging"}, Action::kNoLogging},
});

constexpr auto kRoutes = [] {
  std::array<KserveRoute, kEntries.size()> routes;
  std::ranges::transform(kEntries, routes.begin(), &Entry::route);
  return routes;
}();

// Takes the text up to the next slash.
std::string_view take_part(std::string_view& path) {
  const std::string_view part = path.substr(0, path.find('/'));
  path.remove_prefix(part.size());
  return part;
}

std::optional<ModelId> match_pattern(std::string_view pattern, std::string_view path) {
  constexpr std::string_view kModel = "{model}";
  constexpr std::string_view kVersions = "/versions/";
  const std::string_view start = pattern.substr(0, pattern.find('{'));
  if (!path.starts_with(start)) return std::nullopt;
  pattern.remove_prefix(start.size());
  path.remove_prefix(start.size());
  if (pattern == "{...}") return ModelId();
  if (pattern.empty()) return path.empty() ? std::optional(ModelId()) : std::nullopt;

  const std::string_view name = take_part(path);
  std::string_view version;
  if (start == "/v2/models/" && path.starts_with(kVersions)) {
    path.remove_prefix(kVersions.size());
    version = take_part(path);
    if (version.empty()) return std::nullopt;
  }
  if (name.empty() || path != pattern.substr(kModel.size())) return std::nullopt;
  return ModelId{percent_decoded(name), percent_decoded(version)};
}

}  // namespace

std::optional<Match> match_path(std::string_view path) {
  for (size_t at = 0; at < kRoutes.size(); ++at) {
    if (std::optional<ModelId> model = match_pattern(kRoutes[at].label, path)) {
      return Match{&kRoutes[at], kEntries[at].action, std::move(*model)};
    }
  }
  return std::nullopt;
}

}  // namespace kserve

bool KserveRoutes::owns(std::string_view path) {
  return path == "/v2" || path.starts_with("/v2/");
}

const KserveRoute* KserveRoutes::find(std::string_view path) {
  const std::optional<kserve::Match> match = kserve::match_path(path);
  return match ? match->route : nullptr;
}

std::span<const KserveRoute> KserveRoutes::all() {
  return kserve::kRoutes;
}

}  // namespace plimsoll
