#pragma once

#include <functional>
#include <string>
#include <vector>

#include "checkpoint/hub_cache.h"
#include "checkpoint/hub_client.h"
#include "checkpoint/hub_settings.h"

namespace plimsoll {

// Brings `files` into their snapshot, a few at a time, each verified before it appears there.
// `check_cancelled` is called on this thread only, and throws to stop. What arrived is kept.
void download_files(const HubSettings& settings, const std::string& repo_id, const HubCache& cache,
                    const std::vector<HubFile>& files,
                    const std::function<void()>& check_cancelled);

}  // namespace plimsoll
