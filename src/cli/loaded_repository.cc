#include "cli/loaded_repository.h"

#include <unistd.h>

#include <utility>

#include "engine/listed_pools.h"
#include "engine/machine.h"

namespace plimsoll {
namespace {

PipelineServiceOptions service_options(const EngineOptions& engine) {
  return {.reserve = engine.reserve,
          .idle_release_seconds = engine.idle_release_seconds,
          .sleep_after_seconds = engine.sleep_after_seconds,
          .stall_seconds = engine.stall_seconds};
}

}  // namespace

LoadedRepository::LoadedRepository(Runtime& runtime, const ServeOptions& options, std::string url,
                                   Interrupts& interrupts)
    : runtime_(runtime),
      name_(options.repository_name()),
      url_(std::move(url)),
      service_(runtime, service_options(options.model.engine)),
      presence_({[this] { return listing(); }, [&runtime] { runtime.ask_to_give_back(); },
                 [&interrupts] { interrupts.request_stop(); }}) {
  RepositoryOptions repository = options.repository;
  repository.has_gpu = runtime.machine().gpu != nullptr;
  repository_.emplace(service_, std::move(repository));
  is_loaded_ = true;
}

EngineListing LoadedRepository::listing() const {
  const Machine& machine = runtime_.machine();
  const EngineState state = is_loaded_ ? service_.state() : EngineState::kLoading;
  return {.pid = ::getpid(),
          .model = name_,
          .url = url_,
          .state = std::string(engine_state_name(state)),
          .device_id = machine.device_id(),
          .device_bytes = machine.gpu ? runtime_.device_ledger().report().charged_bytes : 0,
          .host_bytes = runtime_.host_ledger().report().charged_bytes,
          .pools = listed_pools(runtime_)};
}

}  // namespace plimsoll
