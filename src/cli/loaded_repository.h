#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "cli/interrupts.h"
#include "cli/options.h"
#include "engine/neighbours/neighbours.h"
#include "server/repository/repository.h"

namespace plimsoll {

// A repository with the service that runs it, listed for `plimsoll ps` and `plimsoll stop` from
// the moment that it starts to load.
class LoadedRepository {
 public:
  LoadedRepository(Runtime& runtime, const ServeOptions& options, std::string url,
                   Interrupts& interrupts);

  Repository& repository() { return repository_.value(); }

 private:
  EngineListing listing() const;

  Runtime& runtime_;
  const std::string name_;
  const std::string url_;
  PipelineService service_;
  std::optional<Repository> repository_;
  std::atomic<bool> is_loaded_ = false;
  Presence presence_;
};

}  // namespace plimsoll
